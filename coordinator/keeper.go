package coordinator

import (
	"context"
	"fmt"

	"github.com/berth/berth/internal/helper"
)

// checkWorkspace records what a hosted session has to tell, and reports whether files were lost.
func (t *task) checkWorkspace(ctx context.Context) (lost bool) {
	if t.resident == nil || t.number != mainAgent {
		return false
	}
	// The mark stays behind with the sandbox, so what it shows is read now.
	var changes helper.Changes
	news := t.resident.Check(ctx, func() { changes = t.listChanges(ctx) })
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
	if t.resident == nil || t.number != mainAgent || t.out.failure() != nil {
		return false
	}
	err := t.resident.Save(context.WithoutCancel(ctx))
	if err == nil {
		return false
	}
	if lost = t.checkWorkspace(ctx); !lost {
		t.record(&Warning{Text: fmt.Sprintf("The files are only on their node, because the snapshot failed: %v", err)})
	}
	return lost
}
