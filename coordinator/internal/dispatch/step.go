package dispatch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/berth/berth/internal/bound"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/protocol"
	"github.com/berth/berth/internal/size"
)

// transferKinds are the errors that a sandbox may claim. The others would have
// it speak for the service.
var transferKinds = []fault.Kind{fault.Invalid, fault.Forbidden, fault.NotFound, fault.Conflict, fault.TooLarge, fault.Exhausted}

var errTransferCut = fault.Unavailable.Errorf("the sandbox ended during the transfer")

type stepID struct {
	transfer string
	step     int
}

// Step does one step of a transfer, which it sends until it is answered, the
// sandbox ends or ctx does. Only step 0 starts a sandbox. An operation that
// failed in the sandbox gives an answer with an Error, and no error. An abort
// is sent once, whatever the state of ctx, and its answer is empty.
func (e *Executor) Step(ctx context.Context, step protocol.Transfer) (protocol.Transferred, error) {
	if step.Step == 0 && !step.Abort {
		answer, err := e.firstStep(ctx, step)
		if errors.Is(err, errTransferCut) { // perhaps long before, and nothing has been passed on yet
			return e.firstStep(ctx, step)
		}
		return answer, err
	}
	s := e.current.Load()
	switch attached := s != nil && s.served.Load(); {
	case e.open.Err() != nil:
		return protocol.Transferred{}, ErrClosed
	case attached && step.Abort:
		return protocol.Transferred{}, s.send(protocol.Down{Transfer: &step})
	case attached:
		return s.step(ctx, step)
	case step.Abort:
		return protocol.Transferred{}, nil
	}
	return protocol.Transferred{}, errTransferCut
}

func (e *Executor) firstStep(ctx context.Context, step protocol.Transfer) (protocol.Transferred, error) {
	s, err := e.sandbox(ctx)
	if err != nil {
		return protocol.Transferred{}, err
	}
	return s.step(ctx, step)
}

func (s *sandbox) step(ctx context.Context, step protocol.Transfer) (protocol.Transferred, error) {
	id, answers := stepID{step.ID, step.Step}, make(chan protocol.Transferred, 1)
	s.mu.Lock()
	s.steps[id] = answers
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.steps, id)
	}()

	msg := protocol.Down{Transfer: &step}
	if err := s.send(msg); err != nil {
		return protocol.Transferred{}, fmt.Errorf("send a transfer: %w", err)
	}
	tick := time.NewTicker(s.owner.pace.check)
	defer tick.Stop()
	var polled <-chan outcome
	for {
		select {
		case answer := <-answers:
			return vetAnswer(answer)
		case <-tick.C:
			_ = s.send(msg) // it could be sent before
			if polled == nil {
				polled = s.poll()
			}
		case <-polled:
			polled = nil
		case <-s.life.Done():
			cause := context.Cause(s.life)
			if s.owner.open.Err() != nil {
				return protocol.Transferred{}, ErrClosed
			} else if errors.Is(cause, fault.Fenced) {
				return protocol.Transferred{}, cause
			}
			return protocol.Transferred{}, fmt.Errorf("%w: %w", errTransferCut, cause)
		case <-ctx.Done():
			return protocol.Transferred{}, context.Cause(ctx)
		}
	}
}

// vetAnswer bounds and cleans what the runner says of a step.
func vetAnswer(answer protocol.Transferred) (protocol.Transferred, error) {
	if len(answer.Data) > bound.TransferChunk {
		return protocol.Transferred{}, fault.Internal.Errorf("the sandbox sent more than %s in one step of a transfer", size.Format(bound.TransferChunk))
	}
	if claimed := fault.Kind(answer.Failure); claimed != "" {
		kind := fault.Internal
		if slices.Contains(transferKinds, claimed) {
			kind = claimed
		}
		answer.Done, answer.Failure = true, string(kind)
	}
	answer.Error = reason(answer.Error)
	return answer, nil
}
