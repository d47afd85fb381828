package coordinator

import (
	"context"
	"errors"
	"iter"
	"slices"

	"github.com/berth/berth/coordinator/internal/prompt"
	"github.com/berth/berth/provider"
)

// A Mailbox holds the user's messages somewhere that outlives the process. It
// returns the one that follows the first taken of the session, if there is one
// yet. Since the log says how many are taken, each is delivered exactly once.
type Mailbox func(taken int) (text string, ok bool)

// Serve is [Agent.Send] for a service, whose sandboxes outlive its processes.
//
// It goes on with what the log shows to be unfinished: a script's real result is
// awaited, and an open task continues as the same task. If no task is open, the
// mailbox's next message starts one. Later messages steer it, as [Agent.Steer]'s
// do. With nothing to do, there are no events.
func (a *Agent) Serve(ctx context.Context, mailbox Mailbox) iter.Seq2[Event, error] {
	return a.stream(ctx, func(ctx context.Context, out *recorder) error {
		t := a.newTask(out)
		t.mailbox = mailbox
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
	})
}

var errNoModel = errors.New("this agent has no model")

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
	if script := t.state().running; script != nil {
		_, _ = t.await(ctx, script.Call, Job{ID: script.Job, Adopt: true}) // the result says what went wrong
	}
}

func (t *task) hasMail() bool {
	if t.mailbox == nil {
		return false
	}
	_, ok := t.mailbox(t.state().said)
	return ok
}

func (t *task) deliverMail() {
	for t.mailbox != nil && t.out.failure() == nil {
		text, ok := t.mailbox(t.state().said)
		if !ok {
			return
		}
		t.record(&UserMessage{Text: text})
		t.progress = progress{}
	}
}
