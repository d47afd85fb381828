package store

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

// timing holds the store's durations.
type timing struct {
	attempt   time.Duration // for one answer from NATS
	patience  time.Duration // for one operation, with all its attempts
	heartbeat time.Duration // of a watcher's consumer
	marker    time.Duration // for which a deletion is remembered
}

var usualTiming = timing{attempt: 2 * time.Second, patience: 20 * time.Second, heartbeat: time.Second, marker: 5 * time.Minute}

var (
	errNoLeader = errors.New("the stream has no leader")

	// passingErrors and passingCodes are what a lost connection, an election or
	// a rival's creation of the same stream can cause.
	passingErrors = []error{
		context.DeadlineExceeded, errNoLeader, nats.ErrTimeout, nats.ErrNoResponders, nats.ErrDisconnected,
		nats.ErrReconnectBufExceeded, nats.ErrConnectionReconnecting, jetstream.ErrNoStreamResponse,
	}
	passingCodes = []jetstream.ErrorCode{
		jetstream.JSErrCodeStreamNotFound, jetstream.JSErrCodeStreamNameInUse,
		10005, // too few servers have joined
		10009, // the server is not the leader
		10118, // the stream is offline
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
func retry[T any](ctx context.Context, timing timing, what string, attempt func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, timing.patience)
	defer cancel()
	for round := 0; ; round++ {
		brief, cancel := context.WithTimeout(ctx, timing.attempt)
		value, err := attempt(brief)
		cancel()
		switch {
		case err == nil:
			return value, nil
		case errors.Is(err, nats.ErrConnectionClosed), ctx.Err() != nil:
			return value, unavailable(what, err)
		case !passing(err):
			return value, fmt.Errorf("%s: %w", what, err)
		case !pause(ctx, round+4):
			return value, unavailable(what, err)
		}
	}
}

func unavailable(what string, cause error) error {
	return fmt.Errorf("%w: %w", fault.Unavailable.Errorf("%s: NATS JetStream is unavailable", what), cause)
}

// pause waits a random time, which grows with round to a quarter of a second,
// and reports whether ctx is still alive.
func pause(ctx context.Context, round int) bool {
	select {
	case <-time.After(rand.N(time.Millisecond << min(round, 8))):
		return true
	case <-ctx.Done():
		return false
	}
}
