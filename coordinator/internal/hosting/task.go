package hosting

import (
	"context"
	"errors"
	"time"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/internal/fault"
)

const (
	// A task at the head of the line for a container asks this often, and gives
	// way after this many tries, since others may want another node.
	roomRetry = 250 * time.Millisecond
	roomTries = 8
)

// finishInherited finishes what the last owner left. The caller holds the turn.
func (h *session) finishInherited() error {
	switch left := h.log.state(); {
	case left.taskOpen:
		ctx, end := h.beginTask()
		defer end()
		h.service.tasks.Seize(h.ref.Tenant)
		defer h.service.tasks.Release(h.ref.Tenant)
		h.awaitSandbox(ctx)
		return h.runTask(ctx)
	case left.scripts > 0:
		ctx, cancel := context.WithCancel(h.life)
		defer cancel()
		h.setWork(work{agent: h.scripted, cancel: cancel})
		defer h.setWork(work{})
		if err := h.catchUp(ctx, h.scripted); err != nil {
			return err
		}
	}
	if r, _ := h.record(); r.Running { // the last owner died at one end of a task
		return h.settle()
	}
	return nil
}

// runNextTask runs the task that the mail asks for, once there is room for it.
func (h *session) runNextTask() error {
	if err := h.takeTurn(h.life); err != nil {
		return err
	}
	defer func() { <-h.turn }()
	ctx, end := h.beginTask()
	defer end()

	s := h.service
	queueing, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(s.accepting, stop)()
	if s.tasks.Acquire(queueing, h.ref.Tenant) == nil {
		defer s.tasks.Release(h.ref.Tenant)
		h.awaitSandbox(queueing)
		h.saveBeforeTask(queueing)
	}
	// A cancelled task goes on, to say so in the log.
	if s.draining() {
		return nil
	}
	if err := h.update(func(r *record) { r.Running, r.Updated = true, time.Now().UTC() }); err != nil {
		return err
	}
	return h.runTask(ctx)
}

// beginTask returns a context that ends when the record cancels the task.
func (h *session) beginTask() (ctx context.Context, end func()) {
	ctx, cancel := context.WithCancel(h.life)
	h.setWork(work{cancel: cancel, isTask: true})
	if r, _ := h.record(); r.Mail.Cancel != 0 {
		cancel()
	}
	return ctx, func() {
		h.setWork(work{})
		cancel()
	}
}

// awaitSandbox waits in line until a node has room. Any other trouble is left for
// the task to run into, and report.
func (h *session) awaitSandbox(ctx context.Context) {
	room := h.service.room
	full := func() bool {
		err := h.sandbox.start(ctx)
		return errors.Is(err, fault.Exhausted) || errors.Is(err, errNoNode)
	}
	if (h.sandbox.attached() || !room.Busy()) && !full() {
		return
	}
	for waiting := true; waiting && room.Acquire(ctx, h.ref.Tenant) == nil; room.Release(h.ref.Tenant) {
		for try := 0; waiting && try < roomTries; try++ {
			waiting = full() && sleep(ctx, roomRetry) == nil
		}
	}
}

// runTask runs one task to its end. The error is the session's, not the task's.
func (h *session) runTask(ctx context.Context) error {
	h.scripted = nil // its history is about to be out of date
	agent, err := h.taskAgent(ctx)
	if err != nil {
		return err
	}
	h.mu.Lock()
	h.work.agent = agent
	h.mu.Unlock()

	last, _ := h.broadcast(agent.Send(ctx, ""))
	if _, finished := last.(*coordinator.TaskFinished); finished || h.life.Err() != nil {
		return h.life.Err()
	}
	return errors.Join(errors.New("the log and the record disagree on the next message"), h.settle())
}

// settle brings the record in line with a log in which no task is open.
func (h *session) settle() error {
	state := h.log.state()
	h.mu.Lock()
	h.work.cancel, h.work.isTask = nil, false // a cancel from here on is for the next
	h.mu.Unlock()
	return h.update(func(r *record) {
		r.Mail.settle(state.said)
		r.Running, r.LastStatus, r.Updated = false, string(state.lastStatus), time.Now().UTC()
	})
}
