package snapshot

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/jsretry"
)

// timing holds the store's durations. Safety rests on none of them.
type timing struct {
	attempt  time.Duration // for one answer from NATS
	patience time.Duration // for one request, with all its attempts
	tidy     time.Duration // for removing a draft
	draft    time.Duration // after which a draft's writer is taken for dead
	backoff  time.Duration // the first pause between attempts
}

var usualTiming = timing{attempt: 3 * time.Second, patience: 25 * time.Second, tidy: 5 * time.Second, draft: time.Hour, backoff: time.Millisecond}

// undecided are the codes of a cluster that is still agreeing on someone's write,
// or on an earlier attempt.
var undecided = []jetstream.ErrorCode{jetstream.JSErrCodeStreamWrongLastSequenceConstant, 10158}

func retry[T any](ctx context.Context, t timing, attempt func(context.Context) (T, error)) (T, error) {
	return jsretry.Do(ctx, jsretry.Policy{Attempt: t.attempt, Patience: t.patience, Backoff: t.backoff, Also: undecided}, attempt)
}

// settle calls attempt, which reads and then writes on a condition, until the
// condition holds. The error is [fault.Unavailable] if ctx ends first, or after
// so many rounds that they take about as long as an election.
func (t timing) settle(ctx context.Context, attempt func() error) error {
	const rounds = 200
	for round := range rounds {
		if err := attempt(); !errors.Is(err, errStale) {
			return err
		} else if round > 0 && !jsretry.Pause(ctx, t.backoff, round) {
			return jsretry.Unavailable(ctx.Err())
		}
	}
	return fault.Unavailable.Errorf("the store of snapshots changed under each of %d attempts", rounds)
}
