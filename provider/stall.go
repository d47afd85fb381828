package provider

import (
	"context"
	"errors"
	"time"
)

var errStalled = errors.New("the stream stalled")

// A stallWatch cancels an attempt that has waited too long for the service.
type stallWatch struct {
	timer  *time.Timer
	cancel context.CancelCauseFunc
	due    time.Time
}

// watchForStall returns a context that ends with [errStalled] as its cause when
// the watch runs out.
func watchForStall(ctx context.Context, timeout time.Duration) (context.Context, *stallWatch) {
	ctx, cancel := context.WithCancelCause(ctx)
	timer := time.AfterFunc(timeout, func() { cancel(errStalled) })
	return ctx, &stallWatch{timer: timer, cancel: cancel, due: time.Now().Add(timeout)}
}

// pause stops the clock, so that a slow reader isn't taken for a silent
// service. It returns the time that was left.
func (w *stallWatch) pause() time.Duration {
	w.timer.Stop()
	return time.Until(w.due)
}

// allow starts the clock with d left.
func (w *stallWatch) allow(d time.Duration) {
	w.due = time.Now().Add(d)
	w.timer.Reset(d)
}

func (w *stallWatch) close() {
	w.timer.Stop()
	w.cancel(nil)
}
