package sandbox

import (
	"context"

	"github.com/berth/berth/internal/control"
	"github.com/berth/berth/internal/fault"
)

// An errand is a snapshot or a restore, which other requests don't wait out.
type errand struct {
	epoch  uint64
	cancel context.CancelCauseFunc
}

// beginErrand returns a context that a later owner, a stop or a purge ends.
func (c *hostedCopy) beginErrand(ctx context.Context, epoch uint64) (_ context.Context, end func()) {
	e := &errand{epoch: epoch}
	ctx, e.cancel = context.WithCancelCause(ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.errands[e] = true
	return ctx, func() {
		e.cancel(nil)
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.errands, e)
	}
}

// interrupt ends the errands of the claim's earlier owners. Given a reason, it
// ends the claim's own too. It needs no turn.
func (h *Host) interrupt(claim control.Claim, reason string) {
	h.mu.Lock()
	c := h.copies[claim.Volume.ID]
	h.mu.Unlock()
	if c != nil && c.id == claim.Volume {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.interruptLocked(claim.Epoch, reason)
	}
}

func (c *hostedCopy) interruptLocked(epoch uint64, reason string) {
	for e := range c.errands {
		if control.Fencing && e.epoch < epoch {
			e.cancel(c.fenced(e.epoch, epoch))
		} else if reason != "" && e.epoch <= epoch {
			e.cancel(fault.Conflict.Errorf("the sandbox ended, as %s", reason))
		}
	}
}

func (c *hostedCopy) fenced(epoch, later uint64) error {
	return fault.Fenced.Errorf("session %s has another owner: epoch %d has replaced %d", c.id.Session, later, epoch)
}

// outcome returns why an errand that failed with err was ended, or else err.
func outcome(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}
