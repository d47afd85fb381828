package dispatch

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/time/rate"

	"github.com/berth/berth/bus"
	"github.com/berth/berth/internal/id"
	"github.com/berth/berth/internal/plain"
)

const (
	readyTimeout = 30 * time.Second
	stopTimeout  = time.Minute

	// greetingRate is the Hello and Ready messages that are taken each second.
	greetingRate = 2

	// maxReason bounds an error that comes from the sandbox.
	maxReason = 500
)

var errStopped = errors.New("it was stopped")

// A sandbox is the coordinator's view of one container.
type sandbox struct {
	id       bus.SandboxID
	node     Node
	settings bus.Settings
	link     *bus.Link[bus.Down]
	gone     *nats.Subscription

	life  context.Context // ends with the container; its cause says why
	end   context.CancelCauseFunc
	ready chan bus.Ready

	greetings *rate.Limiter

	steps sync.Map

	mu   sync.Mutex
	jobs map[string]*flight
}

// startSandbox returns a sandbox that takes jobs, or leaves nothing behind.
func startSandbox(ctx context.Context, conn *nats.Conn, node Node, settings bus.Settings) (*sandbox, error) {
	s := &sandbox{
		id: bus.SandboxID(id.New()), node: node, settings: settings,
		ready: make(chan bus.Ready, 1), jobs: map[string]*flight{},
		greetings: rate.NewLimiter(greetingRate, 2*greetingRate),
	}
	s.life, s.end = context.WithCancelCause(context.Background())
	if err := s.listen(conn); err != nil {
		return nil, err
	}
	_, err := node.Start(ctx, s.id)
	if err == nil {
		err = s.awaitReady(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, s.stop())
	}
	return s, nil
}

func (s *sandbox) listen(conn *nats.Conn) (err error) {
	s.mu.Lock() // receive needs the link
	defer s.mu.Unlock()
	if s.link, err = bus.LinkToRunner(conn, s.id, s.receive); err != nil {
		return err
	}
	s.gone, err = conn.Subscribe(s.id.Gone(), func(m *nats.Msg) { s.end(errors.New(string(m.Data))) })
	if err == nil {
		err = conn.Flush()
	}
	if err != nil {
		return errors.Join(fmt.Errorf("watch the sandbox: %w", err), s.link.Close())
	}
	return nil
}

func (s *sandbox) awaitReady(ctx context.Context) error {
	select {
	case ready := <-s.ready:
		if ready.Error != "" {
			return errors.New(plain.Line(plain.Head(ready.Error, maxReason)))
		}
		return nil
	case <-s.life.Done():
		return fmt.Errorf("the sandbox did not start, as %w: check --image, --memory and that the runner is this version's", context.Cause(s.life))
	case <-time.After(readyTimeout):
		return fmt.Errorf("the sandbox's runner did not answer within %s: Docker must run on this machine, and the runner must be this version's", readyTimeout)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// receive sorts the runner's messages. A greeting is a few bytes and costs the
// coordinator every open job, so only that can make it wait.
func (s *sandbox) receive(msg bus.Up) {
	if (msg.Hello || msg.Ready != nil) && s.greetings.Wait(s.life) != nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case msg.Hello:
		_ = s.link.Send(bus.Down{Configure: &s.settings}) // if this is lost, no Ready comes
	case msg.Ready != nil:
		offer(s.ready, *msg.Ready)
		for _, f := range s.jobs {
			offer(f.reconnected, struct{}{})
		}
	case msg.Transferred != nil:
		if answers, ok := s.steps.Load(msg.Transferred.ID); ok {
			offer(answers.(chan bus.Transferred), *msg.Transferred)
		}
	case msg.Output != nil:
		s.jobs[msg.Output.Job].deliver(msg)
	case msg.Call != nil:
		s.jobs[msg.Call.Job].deliver(msg)
	case msg.Result != nil:
		s.jobs[msg.Result.Job].deliver(msg)
	}
}

// stop removes the container. It may be called twice.
func (s *sandbox) stop() error {
	ctx, cancel := context.WithTimeout(context.Background(), stopTimeout)
	defer cancel()
	_ = s.gone.Unsubscribe() // fails only if it is already done
	err := s.node.Stop(ctx, s.id)
	s.end(errStopped)
	return errors.Join(err, s.link.Close())
}

// offer sends value if there is room.
func offer[T any](ch chan<- T, value T) {
	select {
	case ch <- value:
	default:
	}
}
