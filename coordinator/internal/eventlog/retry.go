package eventlog

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/fault"
)

const (
	// attemptTimeout is short, since a request to a leader that died gets no answer.
	attemptTimeout = 2 * time.Second
	retryWait      = 100 * time.Millisecond

	// patience covers the election of a new leader several times over.
	patience = 25 * time.Second
)

// persist makes a request until JetStream answers it.
func persist[T any](ctx context.Context, request func(context.Context) (T, error)) (T, error) {
	for deadline := time.Now().Add(patience); ; {
		attempt, cancel := context.WithTimeout(ctx, attemptTimeout)
		value, err := request(attempt)
		cancel()
		if err == nil || !passing(err) {
			return value, err
		}
		if err := pause(ctx, deadline, err); err != nil {
			return value, err
		}
	}
}

// passing reports whether an error may be gone at the next try.
func passing(err error) bool {
	if api, ok := errors.AsType[*jetstream.APIError](err); ok {
		return api.Code == http.StatusServiceUnavailable
	}
	return !errors.Is(err, nats.ErrConnectionClosed) && !errors.Is(err, jetstream.ErrMsgNotFound)
}

// pause waits between two tries, or says why there is no other.
func pause(ctx context.Context, deadline time.Time, failure error) error {
	if time.Now().After(deadline) {
		return fault.Unavailable.Errorf("JetStream is not answering: %v", failure)
	}
	select {
	case <-time.After(retryWait):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
