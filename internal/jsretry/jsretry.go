// Package jsretry retries requests to JetStream through a lost connection or a
// leader election.
package jsretry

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

// ErrNoLeader is for an attempt to return when it finds that a stream has none.
var ErrNoLeader = errors.New("the stream has no leader")

// These are what a lost connection, an election or another client's creation of the
// same stream can cause.
var (
	passingErrors = []error{
		context.DeadlineExceeded, ErrNoLeader, nats.ErrTimeout, nats.ErrNoResponders, nats.ErrDisconnected,
		nats.ErrReconnectBufExceeded, nats.ErrConnectionReconnecting, jetstream.ErrNoStreamResponse,
	}
	passingCodes = []jetstream.ErrorCode{
		jetstream.JSErrCodeStreamNotFound, jetstream.JSErrCodeStreamNameInUse,
		10005, // too few servers have joined
		10009, // the server is not the leader
		10118, // the stream is offline
	}
)

// A Policy says how long to try.
type Policy struct {
	Attempt time.Duration // for one answer; short, since a leader that died gives none
	Total   time.Duration // for all attempts
	Backoff time.Duration // the unit of [Pause]

	// Also are further codes that are worth another attempt.
	Also []jetstream.ErrorCode
}

// Do calls attempt until it succeeds or fails for good. The error is
// [fault.Unavailable] if ctx, the policy's time or the connection ends first.
func Do[T any](ctx context.Context, p Policy, attempt func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, p.Total)
	defer cancel()
	for round := 2; ; round++ {
		brief, cancel := context.WithTimeout(ctx, p.Attempt)
		value, err := attempt(brief)
		cancel()
		switch {
		case err == nil:
			return value, nil
		case errors.Is(err, nats.ErrConnectionClosed), ctx.Err() != nil:
			return value, Unavailable(err)
		case !p.isTemporary(err):
			return value, err
		case !Pause(ctx, p.Backoff, round):
			return value, Unavailable(errors.Join(err, ctx.Err()))
		}
	}
}

// isTemporary reports whether the cause of err may go away by itself.
func (p Policy) isTemporary(err error) bool {
	if api, ok := errors.AsType[*jetstream.APIError](err); ok {
		return api.Code == http.StatusServiceUnavailable || api.Code == http.StatusTooManyRequests ||
			slices.Contains(passingCodes, api.ErrorCode) || slices.Contains(p.Also, api.ErrorCode)
	}
	return slices.ContainsFunc(passingErrors, func(known error) bool { return errors.Is(err, known) })
}

// Unavailable returns a [fault.Unavailable] that wraps cause.
func Unavailable(cause error) error {
	return fmt.Errorf("%w: %w", fault.Unavailable.Errorf("NATS JetStream is unavailable"), cause)
}

// Pause waits a random time, which grows with round to 256 units, and reports
// whether ctx is still alive.
func Pause(ctx context.Context, unit time.Duration, round int) bool {
	select {
	case <-time.After(rand.N(unit << min(round, 8))):
		return true
	case <-ctx.Done():
		return false
	}
}
