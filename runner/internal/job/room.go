package job

import (
	"context"
	"io"

	"github.com/berth/berth/internal/size"
)

const (
	smallOutput = 256 * size.KiB
	maxLarge    = 4
)

// A room is one call's claim on the runner's memory. Only a few calls of a job
// hold a large output at once, so that many together can't kill the sandbox.
type room struct {
	slots   chan struct{}
	ctx     context.Context
	written int
	held    bool
}

// until returns a writer to put before the call's spool. Once the output is
// large, it holds the command up until a slot is free or ctx ends.
func (r *room) until(ctx context.Context) io.Writer {
	r.ctx = ctx
	return r
}

func (r *room) Write(p []byte) (int, error) {
	if r.written += len(p); r.written > smallOutput && !r.held {
		select {
		case r.slots <- struct{}{}:
			r.held = true
		case <-r.ctx.Done(): // the command is being killed, and has little more to say
		}
	}
	return len(p), nil
}

func (r *room) release() {
	if r.held {
		<-r.slots
	}
}
