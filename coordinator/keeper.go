package coordinator

import (
	"context"
	"fmt"

	"github.com/berth/berth/bus/helper"
)

// A Keeper looks after a workspace that is on a machine that may fail. An agent
// calls it only while none of its scripts runs.
type Keeper interface {
	// Save makes the files durable. It is called before a task's last event.
	Save(ctx context.Context) error

	// Check returns a [WorkspaceLost] or a [Nudge] for the log and the model, or
	// nil. It is called before each of the main agent's turns. If it moves the
	// files to another sandbox, it calls leaving first.
	Check(ctx context.Context, leaving func()) Event
}

// checkWorkspace records what the keeper has to tell, and reports whether files were lost.
func (t *task) checkWorkspace(ctx context.Context) (lost bool) {
	if t.opts.Keeper == nil || t.number != mainAgent {
		return false
	}
	// The mark stays behind with the sandbox, so what it shows is read now.
	var changes helper.Changes
	news := t.opts.Keeper.Check(ctx, func() { changes = t.listChanges(ctx) })
	if news == nil {
		return false
	}
	t.record(news)
	if _, lost = news.(*WorkspaceLost); !lost {
		t.carried = changes
	}
	if t.state().taskOpen {
		_ = t.inspectWorkspace(ctx, state{}) // the next script reports a missing sandbox
		t.system = t.systemPrompt()
	}
	return lost
}

// saveWork saves a task's work, even after a cancel. It reports whether that was
// lost instead, so that the model can do it again.
func (t *task) saveWork(ctx context.Context) (lost bool) {
	if t.opts.Keeper == nil || t.number != mainAgent || t.out.failure() != nil {
		return false
	}
	err := t.opts.Keeper.Save(context.WithoutCancel(ctx))
	if err == nil {
		return false
	}
	if lost = t.checkWorkspace(ctx); !lost {
		t.record(&Warning{Text: fmt.Sprintf("The files are only on their node, because the snapshot failed: %v", err)})
	}
	return lost
}
