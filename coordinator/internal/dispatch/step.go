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
		if errors.Is(err, errTransferCut) { // It may have ended long ago, and nothing has been passed on yet.
			return e.firstStep(ctx, step)
		}
		return answer, err
	}
	a := e.current.Load()
	switch attached := a != nil && a.wasReady.Load(); {
	case e.open.Err() != nil:
		return protocol.Transferred{}, ErrClosed
	case attached && step.Abort:
		return protocol.Transferred{}, a.send(protocol.Down{Transfer: &step})
	case attached:
		return a.step(ctx, step)
	case step.Abort:
		return protocol.Transferred{}, nil
	}
	return protocol.Transferred{}, errTransferCut
}

func (e *Executor) firstStep(ctx context.Context, step protocol.Transfer) (protocol.Transferred, error) {
	a, err := e.ensureAttached(ctx)
	if err != nil {
		return protocol.Transferred{}, err
	}
	return a.step(ctx, step)
}

func (a *attachment) step(ctx context.Context, step protocol.Transfer) (protocol.Transferred, error) {
	id, answers := stepID{step.ID, step.Step}, make(chan protocol.Transferred, 1)
	a.mu.Lock()
	a.steps[id] = answers
	a.mu.Unlock()
	defer func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		delete(a.steps, id)
	}()

	msg := protocol.Down{Transfer: &step}
	if err := a.send(msg); err != nil {
		return protocol.Transferred{}, fmt.Errorf("send a transfer: %w", err)
	}
	tick := time.NewTicker(a.executor.timeouts.check)
	defer tick.Stop()
	var polled <-chan pollResult
	for {
		select {
		case answer := <-answers:
			return sanitizeAnswer(answer)
		case <-tick.C:
			_ = a.send(msg) // It was small enough to send before.
			if polled == nil {
				polled = a.poll()
			}
		case <-polled:
			polled = nil
		case <-a.life.Done():
			cause := context.Cause(a.life)
			if a.executor.open.Err() != nil {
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

// sanitizeAnswer bounds and cleans what the runner says of a step.
func sanitizeAnswer(answer protocol.Transferred) (protocol.Transferred, error) {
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
	answer.Error = sanitizeReason(answer.Error)
	return answer, nil
}
