package coordinator

import (
	"context"
	"fmt"
)

// A Keeper looks after a workspace that is on a machine that may fail. An agent
// calls it only while none of its scripts runs.
type Keeper interface {
	// Save makes the files durable. It is called before a task's last event.
	Save(ctx context.Context) error

	// Check returns a [WorkspaceLost] or a [Nudge] for the log and the model, or
	// nil. It is called before each of the main agent's turns.
	Check(ctx context.Context) Event
}

// checkWorkspace records what the keeper has to tell, and reports whether files were lost.
func (t *task) checkWorkspace(ctx context.Context) (lost bool) {
	if t.opts.Keeper == nil || t.number != mainAgent {
		return false
	}
	news := t.opts.Keeper.Check(ctx)
	if news == nil {
		return false
	}
	t.record(news)
	if _, lost = news.(*WorkspaceLost); lost && t.marked {
		_ = t.mark(ctx) // the next script reports a missing sandbox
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
