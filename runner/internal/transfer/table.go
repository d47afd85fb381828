// Package transfer owns the runner's side of [protocol.Transfer]: moving files,
// archives and diffs into and out of the sandbox.
//
// A [Table], in the runner, turns steps into the standard input and output of a
// process for each operation, so the runner holds one chunk of each and touches
// no file. That process is the runner's program again, at [Main].
package transfer

import (
	"context"
	"sync"
	"time"

	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/protocol"
	"github.com/berth/berth/runner/internal/proc"
)

const (
	// maxOperations run at once. One more is refused.
	maxOperations = 32

	// idleTime is how long an operation outlives its caller's last message. A
	// caller that waits for an answer repeats its step, and so is never idle.
	idleTime = 2 * time.Minute

	// stepTime bounds the work on one step.
	stepTime = 10 * time.Minute
)

var (
	errAborted = fault.Conflict.Errorf("the transfer was given up")
	errIdle    = fault.Unavailable.Errorf("the transfer stalled for %s, and was given up", idleTime)
	errSlow    = fault.Unavailable.Errorf("the transfer made no progress in %s, and was given up", stepTime)
	errUnknown = fault.Unavailable.Errorf("the sandbox doesn't know this transfer, and may have restarted: start again")
	errOrder   = fault.Invalid.Errorf("a step of the transfer came out of order")
	errCrowded = fault.Exhausted.Errorf("the sandbox is at its limit of %d transfers at once", maxOperations).After(time.Second)
)

// A Table runs a sandbox's transfers. Each has a goroutine and a process, which
// end with it: at its last step, when it is aborted, or when it falls idle.
type Table struct {
	procs *proc.Table
	send  func(protocol.Up)
	dirs  dirs
	idle  time.Duration

	mu       sync.Mutex
	running  map[string]*operation
	finished ledger
	sweep    *time.Timer // frees the ledger's data once every caller would be idle
}

// An operation is a transfer that has not ended.
type operation struct {
	cancel context.CancelCauseFunc
	idle   *time.Timer
	steps  chan protocol.Transfer // holds the one step that may be unanswered

	// The table's lock guards these.
	step   int                   // the latest to arrive
	answer *protocol.Transferred // to that step, or nil while it is worked on
}

// NewTable returns an empty table. It calls send from several goroutines, the
// caller of [Table.Handle] among them. send may lose a message, but not block.
func NewTable(procs *proc.Table, send func(protocol.Up)) *Table {
	t := &Table{
		procs: procs, send: send, idle: idleTime, running: map[string]*operation{},
		dirs: dirs{Workspace: protocol.WorkspaceDir, Artifacts: protocol.ArtifactDir, State: protocol.StateDir},
	}
	t.sweep = time.AfterFunc(t.idle, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.finished.shrink(0)
	})
	return t
}

// Handle takes a step, and never blocks. A repeat of a step that has been
// answered is answered again, and any other repeat is dropped.
func (t *Table) Handle(step protocol.Transfer) {
	if answer := t.accept(step); answer != nil && !step.Abort {
		t.send(protocol.Up{Transferred: answer})
	}
}

// accept returns the answer to step, if that takes no work.
func (t *Table) accept(step protocol.Transfer) *protocol.Transferred {
	t.mu.Lock()
	defer t.mu.Unlock()
	if op, ok := t.running[step.ID]; ok {
		op.idle.Reset(t.idle)
		return op.accept(step)
	}
	if answer, ok := t.finished.find(step); ok {
		return answer
	}

	// A refusal is remembered, or a late copy of step 0 would still take effect.
	var refusal error
	switch {
	case step.Abort:
		refusal = errAborted
	case step.Step != 0:
		refusal = errUnknown
	case len(t.running) >= maxOperations:
		refusal = errCrowded
	default:
		t.begin(step)
		return nil
	}
	answer := failure(step, refusal)
	t.finished.add(answer)
	return answer
}

func (op *operation) accept(step protocol.Transfer) *protocol.Transferred {
	switch {
	case step.Abort:
		op.cancel(errAborted)
	case step.Step < op.step: // overtaken by its own answer
	case step.Step == op.step:
		return op.answer
	case step.Step == op.step+1 && op.answer != nil:
		op.step, op.answer = step.Step, nil
		op.steps <- step
	default:
		op.cancel(errOrder)
		return failure(step, errOrder)
	}
	return nil
}

func (t *Table) begin(first protocol.Transfer) {
	ctx, cancel := context.WithCancelCause(context.Background())
	op := &operation{cancel: cancel, steps: make(chan protocol.Transfer, 1)}
	op.idle = time.AfterFunc(t.idle, func() { cancel(errIdle) })
	t.running[first.ID] = op
	go func() {
		defer cancel(nil)
		last := t.run(ctx, op, first)

		t.mu.Lock()
		op.idle.Stop()
		delete(t.running, first.ID)
		t.finished.add(last)
		t.sweep.Reset(t.idle)
		t.mu.Unlock()
		if ctx.Err() == nil { // or else only a caller that asks again is told
			t.send(protocol.Up{Transferred: last})
		}
	}()
}

// run answers steps, and returns the last answer once the process has gone.
func (t *Table) run(ctx context.Context, op *operation, step protocol.Transfer) *protocol.Transferred {
	p, err := startProcess(t.procs, request{Op: step.Op, Path: step.Path, Limit: step.Limit, Dirs: t.dirs})
	if err != nil {
		return failure(step, err)
	}
	defer p.stop()
	defer context.AfterFunc(ctx, p.stop)()

	for {
		slow := time.AfterFunc(stepTime, func() { op.cancel(errSlow) })
		data, done, err := p.exchange(step)
		slow.Stop()
		switch {
		case err != nil && ctx.Err() != nil:
			return failure(step, context.Cause(ctx))
		case err != nil:
			return failure(step, err)
		}
		answer := &protocol.Transferred{ID: step.ID, Step: step.Step, Data: data, Done: done}
		if done {
			return answer
		}
		t.mu.Lock()
		op.answer = answer
		t.mu.Unlock()
		t.send(protocol.Up{Transferred: answer})

		select {
		case step = <-op.steps:
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
			return failure(step, context.Cause(ctx))
		}
	}
}

func failure(step protocol.Transfer, err error) *protocol.Transferred {
	failed := fault.From(err)
	return &protocol.Transferred{ID: step.ID, Step: step.Step, Done: true, Failure: string(failed.Kind), Error: failed.Message}
}
