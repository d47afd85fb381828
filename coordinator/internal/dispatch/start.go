package dispatch

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/berth/berth/internal/fault"
)

// configuresPerCheck makes a lost greeting cheaper than a lost job's message.
const configuresPerCheck = 4

// sandbox returns the session's sandbox, and replaces one that has ended.
func (e *Executor) sandbox(ctx context.Context) (*sandbox, error) {
	s, err := e.takeTurn(ctx)
	if e.open.Err() != nil {
		return nil, ErrClosed
	}
	return s, err
}

func (e *Executor) takeTurn(ctx context.Context) (*sandbox, error) {
	select {
	case e.turn <- struct{}{}:
		defer func() { <-e.turn }()
	case <-ctx.Done():
	}
	if err := errors.Join(ctx.Err(), e.open.Err()); err != nil {
		return nil, err
	}
	if s := e.current.Load(); s != nil && s.served.Load() {
		if s.life.Err() == nil {
			return s, nil
		}
		if err := s.stop(); err != nil {
			return nil, err
		}
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(e.open, cancel)()
	for {
		if s, err := e.startSandbox(ctx); !errors.Is(err, ErrSpent) {
			return s, err
		}
	}
}

func (e *Executor) startSandbox(ctx context.Context) (*sandbox, error) {
	s, err := newSandbox(e)
	if err != nil {
		return nil, err
	}
	e.current.Store(s)
	if err := s.start(ctx); err != nil {
		s.release(err)
		return nil, err
	}
	s.served.Store(true)
	return s, nil
}

// start gets a container from the node, and waits until its runner is ready.
func (s *sandbox) start(ctx context.Context) error {
	env, err := s.owner.node.Start(ctx, s.id)
	if err != nil {
		return err
	}
	settings := s.owner.settings
	settings.Env = map[string]string{}
	maps.Copy(settings.Env, s.owner.settings.Env)
	maps.Copy(settings.Env, env)
	s.settings.Store(&settings)
	return s.awaitReady(ctx)
}

// awaitReady speaks first, since a runner that has long been connected has no
// reason to say hello.
func (s *sandbox) awaitReady(ctx context.Context) error {
	pace := s.owner.pace
	tick := time.NewTicker(pace.check / configuresPerCheck)
	defer tick.Stop()
	s.configure()

	var polled <-chan outcome
	for ticks, silent, unreached := 0, 0, 0; silent < pace.ready; {
		select {
		case ready := <-s.ready:
			if ready.Error != "" {
				return errors.Join(fault.Invalid.Errorf("%s", reason(ready.Error)), s.stop())
			}
			return nil
		case <-tick.C:
			s.configure()
			if ticks++; ticks%configuresPerCheck == 0 && polled == nil {
				polled = s.poll()
			}
		case poll := <-polled:
			polled = nil
			if poll.err == nil {
				silent++
			} else if silent, unreached = 0, unreached+1; unreached >= pace.grace && s.life.Err() == nil {
				return fault.Unavailable.Errorf("the sandbox's node can't be reached: %v", poll.err)
			}
		case <-s.life.Done():
			if cause := context.Cause(s.life); errors.Is(cause, fault.Fenced) {
				return cause
			}
			return fault.Unavailable.Errorf(
				"the sandbox did not start, as %v: check --image, --memory and that the runner is this version's", context.Cause(s.life))
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return errors.Join(fault.Unavailable.Errorf(
		"the sandbox's runner did not answer within %s: Docker must run on this machine, and the runner must be this version's",
		time.Duration(pace.ready)*pace.check), s.stop())
}
