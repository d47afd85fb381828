package sandbox

import (
	"context"
	"fmt"
	"time"
)

// drainCheck is the time between looks at what a draining node still holds.
const drainCheck = 50 * time.Millisecond

// Drain has the service move the node's sessions elsewhere, and returns when
// the node holds none. From the first call on it takes no new session and keeps
// no pool, even if ctx ends first. The caller still closes the host.
func (h *Host) Drain(ctx context.Context) error {
	h.leaving.Store(true)
	if err := h.pool.close(); err != nil {
		h.log.Warn("the pool of containers can't be emptied", "error", err)
	}
	for h.busy() {
		if !pause(ctx, drainCheck, nil) {
			if left := len(h.listCopies()); left > 0 {
				return fmt.Errorf("node %s still has the files of %d of its sessions: %w", h.ID(), left, context.Cause(ctx))
			}
			break
		}
	}
	return nil
}

// busy reports whether there is a copy, or one that is being made or removed.
func (h *Host) busy() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.copies) > 0
}
