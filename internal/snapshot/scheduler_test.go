package snapshot

import (
	"context"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
)

// A fate is what becomes of one request.
type fate string

const (
	answered   fate = "answered"
	unanswered fate = "unanswered" // it takes effect, and the answer is lost
	delayed    fate = "delayed"    // it times out, and takes effect later
	outdated   fate = "outdated"   // a read gets an answer that was true once
	killed     fate = "killed"     // its process makes no more requests
)

// A scheduler runs processes one request at a time.
type scheduler struct {
	store   *Store
	running []*process
	late    []*nats.Msg
	answers map[string]*nats.Msg // the first to each read
	erased  bool                 // whether an object has been deleted
}

// A process is one operation, paused before a request.
type process struct {
	name   string
	paused chan struct{} // closed at its end
	resume chan fate
	dead   bool
	err    error
	done   func(killed bool, err error)
}

// start runs operation up to its first request. done is called by the step that ends it.
func (s *scheduler) start(name string, operation func(*Store) error, done func(killed bool, err error)) {
	p := &process{name: name, paused: make(chan struct{}), resume: make(chan fate), done: done}
	store := through(s.store, func(ctx context.Context, msg *nats.Msg) (*nats.Msg, error) { return s.send(ctx, p, msg) })
	store.width = 1
	store.stream.timing = timing{attempt: time.Hour, total: time.Hour, tidy: time.Hour, draft: time.Hour, backoff: 1}
	go func() {
		defer close(p.paused)
		p.err = operation(store)
	}()
	<-p.paused
	s.running = append(s.running, p)
}

func (s *scheduler) send(ctx context.Context, p *process, msg *nats.Msg) (*nats.Msg, error) {
	if p.dead || ctx.Err() != nil {
		return nil, nats.ErrConnectionClosed
	}
	p.paused <- struct{}{}
	fate, key := <-p.resume, msg.Subject+string(msg.Data)
	switch fate {
	case killed:
		p.dead = true
		return nil, nats.ErrConnectionClosed
	case delayed:
		s.late = append(s.late, msg)
		return nil, nats.ErrTimeout
	case outdated:
		if answer, ok := s.answers[key]; ok {
			return answer, nil
		}
	}
	answer, err := s.deliver(ctx, msg)
	if read := strings.Contains(msg.Subject, ".GET.") || strings.Contains(msg.Subject, ".INFO."); read && err == nil && s.answers[key] == nil {
		s.answers[key] = answer
	}
	if fate == unanswered {
		return nil, nats.ErrTimeout
	}
	return answer, err
}

func (s *scheduler) deliver(ctx context.Context, msg *nats.Msg) (*nats.Msg, error) {
	s.erased = s.erased || strings.HasPrefix(msg.Subject, dataPrefix) && msg.Header.Get(markerHeader) != ""
	return s.store.stream.send(ctx, msg)
}

// step lets the nth process make a request, and reports whether it has more.
func (s *scheduler) step(n int, f fate) bool {
	p := s.running[n]
	p.resume <- f
	if _, more := <-p.paused; more {
		return true
	}
	s.running = append(s.running[:n], s.running[n+1:]...)
	p.done(p.dead, p.err)
	return false
}

// deliverLate lets the oldest delayed request arrive.
func (s *scheduler) deliverLate(ctx context.Context) error {
	msg := s.late[0]
	s.late = s.late[1:]
	_, err := s.deliver(ctx, msg)
	return err
}

// stop kills what is still running.
func (s *scheduler) stop() {
	for len(s.running) > 0 {
		s.step(0, killed)
	}
}
