package coordinator

import (
	"context"
	"sync"
	"time"
)

const (
	// eventBuffer is how far a reader may fall behind before it holds the task
	// up. Deltas get only half, which leaves room for a reader that is in Steer.
	eventBuffer = 8192

	appendTimeout = 30 * time.Second
)

// A recorder is where one task's events go: to the journal, and then to the
// reader. A task that can't be recorded must not go on, so the first failure
// cancels it, and later events are dropped.
type recorder struct {
	journal *journal
	events  chan Event    // nil if nobody reads
	done    chan struct{} // closed with events
	cancel  context.CancelCauseFunc

	mu  sync.Mutex // keeps the reader's order the same as the log's
	err error
}

func newRecorder(journal *journal, cancel context.CancelCauseFunc) *recorder {
	return &recorder{journal: journal, events: make(chan Event, eventBuffer), done: make(chan struct{}), cancel: cancel}
}

// record stores an event. It takes no context, because the last events of a
// task are written after it has been cancelled.
func (r *recorder) record(event Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.err != nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), appendTimeout)
	defer cancel()
	if r.err = r.journal.append(ctx, event); r.err != nil {
		r.cancel(r.err)
		return
	}
	if r.events != nil {
		r.events <- event
	}
}

// show passes on a delta, unless the reader is too far behind.
func (r *recorder) show(delta Event) {
	if len(r.events) >= eventBuffer/2 {
		return
	}
	select {
	case r.events <- delta:
	default:
	}
}

func (r *recorder) failure() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.err
}
