package snapshot

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/fault"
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

var (
	errNoLeader = errors.New("the stream has no leader")

	// passingErrors and passingCodes are what a lost connection, an election or
	// a rival can cause.
	passingErrors = []error{
		context.DeadlineExceeded, errNoLeader, nats.ErrTimeout, nats.ErrNoResponders, nats.ErrDisconnected,
		nats.ErrReconnectBufExceeded, nats.ErrConnectionReconnecting,
	}
	passingCodes = []jetstream.ErrorCode{
		jetstream.JSErrCodeStreamNotFound, jetstream.JSErrCodeStreamNameInUse,
		jetstream.JSErrCodeStreamWrongLastSequenceConstant, // a cluster is still agreeing on someone's write
		10005, // too few servers have joined
		10009, // the server is not the leader
		10118, // the stream is offline
		10158, // a cluster is still agreeing on an earlier attempt
	}
)

// passing reports whether the cause of err may go away by itself.
func passing(err error) bool {
	if api, ok := errors.AsType[*jetstream.APIError](err); ok {
		return api.Code == http.StatusServiceUnavailable || api.Code == http.StatusTooManyRequests || slices.Contains(passingCodes, api.ErrorCode)
	}
	return slices.ContainsFunc(passingErrors, func(known error) bool { return errors.Is(err, known) })
}

// retry calls attempt until it succeeds or fails for good. The error is
// [fault.Unavailable] if ctx, patience or the connection ends first.
func retry[T any](ctx context.Context, t timing, attempt func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, t.patience)
	defer cancel()
	for round := 0; ; round++ {
		brief, cancel := context.WithTimeout(ctx, t.attempt)
		value, err := attempt(brief)
		cancel()
		switch {
		case err == nil:
			return value, nil
		case errors.Is(err, nats.ErrConnectionClosed), ctx.Err() != nil:
			return value, unavailable(err)
		case !passing(err):
			return value, err
		case !t.pause(ctx, round+2):
			return value, unavailable(errors.Join(err, ctx.Err()))
		}
	}
}

// settle calls attempt, which reads and then writes on a condition, until the
// condition holds. The error is [fault.Unavailable] if ctx ends first, or after
// so many rounds that they take about as long as an election.
func (t timing) settle(ctx context.Context, attempt func() error) error {
	const rounds = 200
	for round := range rounds {
		if err := attempt(); !errors.Is(err, errStale) {
			return err
		} else if round > 0 && !t.pause(ctx, round) {
			return unavailable(ctx.Err())
		}
	}
	return fault.Unavailable.Errorf("the store of snapshots changed under each of %d attempts", rounds)
}

func unavailable(cause error) error {
	return fmt.Errorf("%w: %w", fault.Unavailable.Errorf("NATS JetStream is unavailable"), cause)
}

// pause waits a random time, which grows with round, and reports whether ctx
// is still alive.
func (t timing) pause(ctx context.Context, round int) bool {
	select {
	case <-time.After(rand.N(t.backoff << min(round, 8))):
		return true
	case <-ctx.Done():
		return false
	}
}
