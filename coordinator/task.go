package coordinator

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/berth/berth/coordinator/internal/prompt"
	"github.com/berth/berth/provider"
)

// A task is one call of Send. Only its own goroutine touches it.
type task struct {
	*Agent
	out *recorder

	system   string
	marked   bool    // the workspace's state at the start is known
	summary  *string // set by taskComplete
	progress progress
	troubles []error // failed clean-ups that the model has not been told of
}

// run brackets the loop with the task's first and last events.
func (t *task) run(ctx context.Context, text string) error {
	before := t.journal.now()
	continuing := strings.TrimSpace(text) == ""
	switch {
	case t.model == nil:
		return errors.New("this agent has no model")
	case continuing && (len(before.messages) == 0 || !before.taskOpen && before.lastStatus == TaskCompleted):
		return ErrNoPrompt
	}

	t.answerCrashed()
	if before.taskOpen {
		t.out.record(&TaskFinished{Status: TaskFailed, Error: "the task was interrupted when its coordinator died"})
	}
	info := t.model.Info()
	t.out.record(&TaskStart{Session: t.journal.session, Provider: info.Name, Model: info.Model})
	if !continuing {
		t.out.record(&UserMessage{Text: text})
	} else if messages := t.journal.now().messages; messages[len(messages)-1].Role == provider.RoleAssistant {
		t.out.record(&Nudge{Text: prompt.Continue})
	}

	var summary string
	err := t.inspectWorkspace(ctx, before)
	if err == nil {
		summary, err = t.loop(ctx)
	}
	finished := &TaskFinished{Status: TaskCompleted, Summary: summary}
	if err != nil && ctx.Err() != nil {
		finished.Status, err = TaskCancelled, ctx.Err()
	} else if err != nil {
		finished.Status, finished.Error = TaskFailed, err.Error()
	}
	t.refuseUnanswered()
	if finished.Status == TaskCancelled {
		t.unwind(everyAction, nil)
	}
	t.reportChanges(ctx)
	t.out.record(finished)
	return err
}

// loop asks the model and runs its scripts, until the task is complete.
func (t *task) loop(ctx context.Context) (summary string, err error) {
	for range t.opts.MaxTurns {
		t.remind()
		reply, err := t.ask(ctx)
		if err != nil {
			return "", err
		}
		succeeded, err := t.runCalls(ctx, reply)
		switch {
		case err != nil:
			return "", err
		case t.summary != nil:
			return *t.summary, nil
		case t.opts.Conversation && isAnswer(reply):
			return reply.Message.Text, nil
		}

		nudge, err := t.progress.judge(reply, succeeded)
		if err != nil {
			return "", err
		}
		if nudge != "" {
			t.out.record(&Nudge{Text: nudge})
		}
	}
	return "", fmt.Errorf("%w, which is %d", ErrMaxTurns, t.opts.MaxTurns)
}

// isAnswer reports whether the model has had its say, and wants nothing run.
func isAnswer(reply provider.Reply) bool {
	return len(reply.Message.Calls) == 0 && !reply.Cut && strings.TrimSpace(reply.Message.Text) != ""
}

// answerCrashed answers the calls that a coordinator left open when it died. A
// script that it had started may have run, so it is never run again.
func (t *task) answerCrashed() {
	if script := t.journal.now().running; script != nil {
		t.out.record(&ScriptResult{
			Job: script.Job, Call: script.Call,
			Result: Result{Status: StatusInterrupted, Output: prompt.Interrupted},
		})
	}
	t.refuseUnanswered()
	t.unwind(isCleanup, nil)
}

// refuseUnanswered gives a result to each call that the task never got to.
func (t *task) refuseUnanswered() {
	for _, call := range t.journal.now().unanswered {
		t.out.record(&CallRefused{Call: call.ID, Error: prompt.NotRun})
	}
}
