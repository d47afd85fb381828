package dispatch

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/berth/berth/bus"
	"github.com/berth/berth/internal/fault"
)

const (
	pollTimeout = 30 * time.Second

	// egressWait is how long a result waits for its job's connections. Those
	// that come later are reported by the next job.
	egressWait = 500 * time.Millisecond

	maxBacklog = 1024
)

// An outcome says whether a poll reached the node.
type outcome struct{ err error }

// poll asks the node about the sandbox, in the background. By the time the
// channel gives the outcome, the answer has been acted on.
func (s *sandbox) poll() <-chan outcome {
	e, done := s.owner, make(chan outcome, 1)
	e.pollsMu.Lock()
	defer e.pollsMu.Unlock()
	if e.attached.Err() != nil {
		done <- outcome{ErrClosed}
		return done
	}
	s.hasEgress.Store(false)
	e.polls.Go(func() {
		ctx, cancel := context.WithTimeout(e.attached, pollTimeout)
		defer cancel()
		polled, err := e.node.Poll(ctx, s.id)
		if err == nil {
			e.egress.add(polled.Egress)
		}
		if errors.Is(err, fault.Fenced) {
			s.end(err)
		} else if err == nil && polled.Gone != "" {
			s.end(errors.New(polled.Gone))
		}
		done <- outcome{err}
	})
	return done
}

// awaitPolls gives polls a moment to end. It skips nil ones.
func awaitPolls(polls ...<-chan outcome) {
	if polls = slices.DeleteFunc(polls, func(p <-chan outcome) bool { return p == nil }); len(polls) == 0 {
		return
	}
	deadline := time.After(egressWait)
	for _, poll := range polls {
		select {
		case <-poll:
		case <-deadline:
			return
		}
	}
}

// A backlog holds the connections that the node has reported, and no job has
// received yet. When it is full, more are summed up by their verdict.
type backlog struct {
	mu      sync.Mutex
	reports []bus.Egress
}

func (b *backlog) add(reports []bus.Egress) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, r := range reports {
		if len(b.reports) < maxBacklog {
			b.reports = append(b.reports, r)
			continue
		}
		sums := b.reports[maxBacklog:]
		if i := slices.IndexFunc(sums, func(sum bus.Egress) bool { return sum.Verdict == r.Verdict }); i >= 0 {
			sums[i].Connections += r.Connections
			sums[i].Bytes += r.Bytes
		} else {
			r.Host = "*"
			b.reports = append(b.reports, r)
		}
	}
}

func (b *backlog) take() []bus.Egress {
	b.mu.Lock()
	defer b.mu.Unlock()
	reports := b.reports
	b.reports = nil
	return reports
}
