package coordinator

import (
	"context"
	"iter"
)

// A Log is the durable record of one session. All that an agent knows is
// derived from it.
type Log interface {
	// Session returns the session's id.
	Session() string

	// Append returns once the event would survive a crash.
	Append(ctx context.Context, event Event) error

	// Events returns what has been appended, oldest first.
	Events(ctx context.Context) iter.Seq2[Event, error]
}
