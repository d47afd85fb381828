package coordinator

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// abandonAfter is how long a user's function has to return once its context ends.
const abandonAfter = time.Second

// guard runs a user's function so that it can't take the task down: a panic
// becomes an error, and a function that ignores its context is left behind.
func guard[T any](ctx context.Context, timeout time.Duration, f func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("timed out after %s", timeout))
	defer cancel()

	type outcome struct {
		value T
		err   error
	}
	done := make(chan outcome, 1)
	go func() {
		o := outcome{err: errors.New("exited without returning")}
		defer func() {
			if cause := recover(); cause != nil {
				o.err = fmt.Errorf("panicked: %v", cause)
			}
			done <- o
		}()
		o.value, o.err = f(ctx)
	}()

	var o outcome
	select {
	case o = <-done:
	case <-ctx.Done():
		select {
		case o = <-done:
		case <-time.After(abandonAfter):
			o.err = ctx.Err()
		}
	}
	if ctx.Err() != nil && errors.Is(o.err, ctx.Err()) {
		o.err = context.Cause(ctx)
	}
	return o.value, o.err
}
