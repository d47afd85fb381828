package hosting

import (
	"context"
	"errors"
	"time"

	"github.com/berth/berth/coordinator"
)

// work is a running task or script.
type work struct {
	agent  *coordinator.Agent
	cancel context.CancelFunc
	isTask bool
	job    string // of a script that is about to run
}

// use keeps the session from retiring until done is called.
func (h *session) use(ctx context.Context) error {
	select {
	case <-h.opened:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if h.openErr != nil && !errors.Is(h.openErr, context.Canceled) {
		return h.openErr
	}
	h.mu.Lock()
	usable := !h.retiring && h.life.Err() == nil
	if usable {
		h.users++
	}
	h.mu.Unlock()
	if usable {
		return nil
	}
	select {
	case <-h.gone:
		return errMoved
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (h *session) done() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.users, h.lastUsed = h.users-1, time.Now()
	if h.users == 0 && h.service.draining() {
		h.nudge()
	}
}

// takeTurn waits until nothing else runs in the session. The caller gives the
// turn back by receiving from it.
func (h *session) takeTurn(ctx context.Context) error {
	select {
	case h.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-h.life.Done():
		return errMoved
	}
}

func (h *session) setWork(w work) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.work, h.lastUsed = w, time.Now()
}
