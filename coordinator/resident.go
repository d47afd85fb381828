package coordinator

import (
	"context"
	"fmt"
	"slices"

	"github.com/berth/berth/coordinator/internal/prompt"
	"github.com/berth/berth/coordinator/internal/resident"
	"github.com/berth/berth/provider"
)

type residentExecutor = resident.Executor[Job, Result, Event]

// serve is [task.run] for a hosted session, whose sandbox outlives its coordinators.
//
// It goes on with what the log shows to be unfinished: a script's real result is
// awaited, and an open task continues as the same task. If no task is open, the
// next message of the mail starts one. Later messages steer it, as [Agent.Steer]'s
// do. With nothing to do, there are no events.
func (t *task) serve(ctx context.Context) error {
	before := t.state()
	if !before.taskOpen {
		t.adoptScripts(ctx)
		t.summary = nil // a script from Exec completes no task
		if !t.hasMail() {
			t.checkWorkspace(ctx)
			return nil
		}
	}
	if t.model == nil {
		return errNoModel
	}

	t.steering.open()
	if !before.taskOpen {
		t.checkWorkspace(ctx)
		t.recordStart()
		t.deliverMail()
	}
	var summary string
	err := t.inspectWorkspace(ctx, before)
	t.adoptScripts(ctx)
	if err == nil {
		summary, err = t.resume(ctx)
	}
	return t.finish(ctx, summary, err)
}

// resume completes the turn that a crash cut, and then enters the loop.
func (t *task) resume(ctx context.Context) (summary string, err error) {
	// A call with no ScriptStart has never been sent, so it is safe to run.
	rest := provider.Reply{Message: provider.Message{Calls: slices.Clone(t.state().unanswered)}}
	if _, err := t.runCalls(ctx, rest); err != nil {
		return "", err
	}
	if summary, done := t.outcome(rest); done && t.mayFinish(ctx) {
		return summary, nil
	}
	t.deliverMail()
	t.promptToContinue()
	return t.loop(ctx)
}

// promptToContinue keeps a history from ending with the model's own words.
func (t *task) promptToContinue() {
	if messages := t.state().messages; len(messages) > 0 && messages[len(messages)-1].Role == provider.RoleAssistant {
		t.record(&Nudge{Text: prompt.Continue})
	}
}

// adoptScripts gets the results of the scripts that a dead coordinator left
// running. Subagents end, since the calls that wait for them have failed.
func (t *task) adoptScripts(ctx context.Context) {
	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	t.endOrphans(func(orphan *task) { orphan.adoptScript(cancelled) })
	t.adoptScript(ctx)
}

func (t *task) adoptScript(ctx context.Context) {
	t.denyApprovals()
	script := t.state().running
	if script == nil {
		return
	}
	host := newHost(t, script.Job)
	result, err := t.resident.Adopt(ctx, host.attach(Job{}))
	if err != nil {
		result = Result{Status: StatusInterrupted, Output: fmt.Sprintf("[The script may have run in part, and its result is lost: %v]\n", err)}
	}
	host.settle(ctx, script.Call, result)
}

// nextMail returns the user's next message, which only the main agent gets.
func (t *task) nextMail() (text string, ok bool) {
	if t.resident == nil || t.number != mainAgent {
		return "", false
	}
	return t.resident.Mail(t.state().said)
}

func (t *task) hasMail() bool {
	_, ok := t.nextMail()
	return ok
}

func (t *task) deliverMail() {
	for t.out.failure() == nil {
		text, ok := t.nextMail()
		if !ok {
			return
		}
		t.record(&UserMessage{Text: text})
		t.progress = progress{}
	}
}
