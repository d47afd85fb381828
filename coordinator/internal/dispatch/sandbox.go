package dispatch

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/time/rate"

	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/id"
	"github.com/berth/berth/internal/plain"
	"github.com/berth/berth/internal/protocol"
)

const (
	stopTimeout = time.Minute

	// greetingRate is the Hello and Ready messages that are acted on each second.
	greetingRate = 2

	// maxReason bounds an error that comes from the sandbox.
	maxReason = 500
)

var (
	errStopped      = errors.New("it was stopped")
	errDisconnected = errors.New("the connection to NATS was closed")
)

// A sandbox is the coordinator's view of one attachment to a container.
type sandbox struct {
	id      protocol.SandboxID
	owner   *Executor
	link    *protocol.Link[protocol.Down]
	gone    *nats.Subscription
	bounces *nats.Subscription
	bounce  string // with a job's id after it, the subject for a Run that nobody heard

	life context.Context // ends with the attachment; its cause says why
	end  context.CancelCauseFunc

	settings  atomic.Pointer[protocol.Settings] // nil until the node has given its part
	ready     chan protocol.Ready
	greetings *rate.Limiter
	served    atomic.Bool // it became ready
	hasEgress atomic.Bool // the node has connections to report

	stopMu  sync.Mutex
	stopped bool

	mu    sync.Mutex
	jobs  map[string]*flight
	steps map[stepID]chan protocol.Transferred
}

// newSandbox listens under a new id, for which no container exists yet.
func newSandbox(e *Executor) (*sandbox, error) {
	s := &sandbox{
		id: protocol.SandboxID(id.New()), owner: e, bounce: e.conn.NewInbox() + ".",
		ready: make(chan protocol.Ready, 1), greetings: rate.NewLimiter(greetingRate, 2*greetingRate),
		jobs: map[string]*flight{}, steps: map[stepID]chan protocol.Transferred{},
	}
	s.life, s.end = context.WithCancelCause(e.attached)
	var linkErr, goneErr, bounceErr error
	s.link, linkErr = protocol.LinkToRunner(e.conn, s.id, s.receive)
	s.gone, goneErr = e.conn.Subscribe(s.id.Gone(), func(m *nats.Msg) { s.end(errors.New(string(m.Data))) })
	s.bounces, bounceErr = e.conn.Subscribe(s.bounce+"*", s.bounced)
	if err := errors.Join(linkErr, goneErr, bounceErr); err != nil {
		s.release(err)
		return nil, fault.Unavailable.Errorf("watch the sandbox: %v", err)
	}
	return s, nil
}

// receive sorts the runner's messages, and never waits. A greeting is a few
// bytes and costs the coordinator far more, so a flood of them is ignored.
func (s *sandbox) receive(msg protocol.Up) {
	if msg.Egress {
		s.hasEgress.Store(true)
	}
	if msg.Hello {
		if s.greetings.Allow() {
			s.configure()
		}
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case msg.Ready != nil:
		offer(s.ready, *msg.Ready)
		if len(s.jobs) > 0 && s.greetings.Allow() {
			for _, f := range s.jobs {
				offer(f.nudge, struct{}{})
			}
		}
	case msg.Output != nil:
		s.jobs[msg.Output.Job].deliver(protocol.Up{Output: msg.Output})
	case msg.Call != nil:
		s.jobs[msg.Call.Job].deliver(protocol.Up{Call: msg.Call})
	case msg.Result != nil:
		s.jobs[msg.Result.Job].deliver(protocol.Up{Result: msg.Result})
	case msg.Unknown != "":
		s.jobs[msg.Unknown].deliver(protocol.Up{Unknown: msg.Unknown})
	case msg.Transferred != nil:
		offer(s.steps[stepID{msg.Transferred.ID, msg.Transferred.Step}], *msg.Transferred)
	}
}

// bounced takes NATS's word that no node listened when a job was published.
func (s *sandbox) bounced(m *nats.Msg) {
	const noResponders = "503"
	s.mu.Lock()
	defer s.mu.Unlock()
	if f := s.jobs[strings.TrimPrefix(m.Subject, s.bounce)]; f != nil && m.Header.Get("Status") == noResponders {
		f.bounced.Store(true)
		offer(f.nudge, struct{}{})
	}
}

func (s *sandbox) configure() {
	if settings := s.settings.Load(); settings != nil {
		_ = s.send(protocol.Down{Configure: settings}) // if it can't be sent, no Ready comes
	}
}

// send fails only for a message that can never be sent. Any other may be lost.
func (s *sandbox) send(msg protocol.Down) error { return s.sendOrBounce(msg, "") }

func (s *sandbox) sendOrBounce(msg protocol.Down, bounce string) error {
	select {
	case <-s.life.Done(): // the container may be another owner's by now
		return nil
	default:
	}
	err := s.link.SendOrBounce(msg, bounce)
	if !errors.Is(err, fault.Unavailable) {
		return err
	}
	if s.owner.conn.IsClosed() {
		s.end(errDisconnected)
	}
	return nil
}

// stop removes the container, unless it is another owner's by now. After it has
// succeeded it does nothing, so it can't hit the session's next container.
func (s *sandbox) stop() error {
	s.stopMu.Lock()
	defer s.stopMu.Unlock()
	defer s.release(errStopped)
	if s.stopped || s.owner.attached.Err() != nil || errors.Is(context.Cause(s.life), fault.Fenced) {
		return nil
	}
	ctx, cancel := context.WithTimeout(s.owner.attached, stopTimeout)
	defer cancel()
	_ = s.gone.Unsubscribe() // fails only if it is already done
	if err := s.owner.node.Stop(ctx, s.id); err != nil && !errors.Is(err, fault.Fenced) {
		return err
	}
	s.stopped = true

	s.mu.Lock()
	busy := len(s.jobs) > 0
	s.mu.Unlock()
	if busy { // for the jobs to report, even if the executor is closing
		awaitPolls(s.poll())
	}
	return nil
}

// release ends the attachment on this side only. It may be called twice.
func (s *sandbox) release(cause error) {
	s.end(cause)
	// These fail only if they are already done.
	_, _ = s.gone.Unsubscribe(), s.bounces.Unsubscribe()
	if s.link != nil {
		_ = s.link.Close()
	}
}

// detached reports whether the attachment ended by [Executor.Detach].
func (s *sandbox) detached() bool { return errors.Is(context.Cause(s.life), ErrClosed) }

// reason makes a sandbox's text fit for an error.
func reason(text string) string { return plain.Line(plain.Head(text, maxReason)) }

// offer sends value if there is room, which a nil channel never has.
func offer[T any](ch chan<- T, value T) {
	select {
	case ch <- value:
	default:
	}
}
