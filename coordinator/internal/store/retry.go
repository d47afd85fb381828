package store

import (
	"context"
	"fmt"
	"time"

	"github.com/berth/berth/internal/jsretry"
)

// timing holds the store's durations.
type timing struct {
	attempt   time.Duration // for one answer from NATS
	patience  time.Duration // for one operation, with all its attempts
	heartbeat time.Duration // of a watcher's consumer
	marker    time.Duration // for which a deletion is remembered
}

var usualTiming = timing{attempt: 2 * time.Second, patience: 20 * time.Second, heartbeat: time.Second, marker: 5 * time.Minute}

// retry is [jsretry.Do], with an error that says what failed.
func retry[T any](ctx context.Context, t timing, what string, attempt func(context.Context) (T, error)) (T, error) {
	value, err := jsretry.Do(ctx, jsretry.Policy{Attempt: t.attempt, Patience: t.patience, Backoff: time.Millisecond}, attempt)
	if err != nil {
		err = fmt.Errorf("%s: %w", what, err)
	}
	return value, err
}

func pause(ctx context.Context, round int) { jsretry.Pause(ctx, time.Millisecond, round) }
