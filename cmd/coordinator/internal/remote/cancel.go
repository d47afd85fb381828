package remote

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/berth/berth/coordinator/client"
)

const cancelInterval = time.Second

var errNotStopped = fmt.Errorf("the server has not confirmed the cancel in %s, so the work may be going on", patience)

// guard cancels the session's work when ctx ends or cancel is called. life lasts
// beyond that, so that the end of the work can be seen. The caller calls release.
func (a *Agent) guard(ctx context.Context) (life context.Context, cancel, release func()) {
	life, end := context.WithCancelCause(context.WithoutCancel(ctx))
	ctx, cancel = context.WithCancel(ctx)
	var guarding sync.WaitGroup
	guarding.Go(func() {
		select {
		case <-life.Done():
		case <-ctx.Done():
			end(a.stop(life))
		}
	})
	return life, cancel, func() {
		end(nil)
		guarding.Wait()
		cancel()
	}
}

// stop cancels until the session stays idle, since a cancel can overtake the
// request for the work. It returns why there is no more to wait for.
func (a *Agent) stop(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	ticker := time.NewTicker(cancelInterval)
	defer ticker.Stop()
	for idle := 0; idle < 3; idle++ {
		if ctx.Err() != nil {
			return errNotStopped
		}
		err := a.client.Cancel(ctx, a.session)
		select {
		case <-ticker.C:
		case <-ctx.Done():
		}
		if session, _ := a.client.Session(ctx, a.session); err != nil || session.State != client.StateIdle && session.State != client.StateHibernated {
			idle = -1
		}
	}
	return context.Canceled
}

// explain returns why life has ended, if it has, and otherwise err.
func explain(life context.Context, err error) error {
	if life.Err() != nil {
		return context.Cause(life)
	}
	return err
}
