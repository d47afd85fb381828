package job

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync"

	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/helper"
	"github.com/berth/berth/internal/protocol"
	"github.com/berth/berth/runner/internal/ipc"
)

const ownerChanged = "interrupted: another coordinator took the session over, so the call may or may not have taken effect"

// upward is a job's calls to the coordinator. A call stays open until its reply
// comes, however often it or the reply is lost.
type upward struct {
	mu         sync.Mutex // held while sending, which keeps calls in order
	lastID     int
	open       []*openCall // oldest first; the workers bound them
	held       bool        // nobody is known to listen
	completion json.RawMessage
}

type openCall struct {
	ipc.Call
	sent  bool // a coordinator may have received it
	reply chan protocol.Reply
}

// callUp sends a call to the coordinator at once, and returns a function that
// waits for the reply. The call gets a new id, since the coordinator needs them
// to rise, and both the script and its searches make calls.
func (j *Job) callUp(ctx context.Context, call ipc.Call) func() answer {
	u, c := &j.upward, &openCall{Call: call, reply: make(chan protocol.Reply, 1)}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.lastID++
	c.ID = u.lastID
	u.open = append(u.open, c)
	if !u.held {
		j.sendCall(c, 0)
	}
	return func() answer {
		if helper.Unmetered(call.Helper) {
			defer j.clock.Pause()()
		}
		select {
		case reply := <-c.reply:
			return answer{Reply: ipc.Reply{Value: reply.Value, Error: reply.Error}}
		case <-ctx.Done():
			return failure(ctx.Err())
		}
	}
}

// sendCall sends an open call, and fails one that can never be sent.
func (j *Job) sendCall(c *openCall, heard int) {
	u := &j.upward
	call := protocol.Call{Job: j.spec.ID, ID: c.ID, Helper: c.Helper, Again: c.sent}
	if c.ID > heard {
		call.Args = c.Args
	}
	if i := slices.Index(u.open, c); i > 0 {
		call.After = u.open[i-1].ID
	}
	switch err := j.env.Send(protocol.Up{Call: &call}); {
	case err == nil:
		c.sent = true
	case !errors.Is(err, fault.Unavailable):
		u.settle(protocol.Reply{ID: c.ID, Error: err.Error()})
	}
}

// Reply delivers the coordinator's answer to a call. Only the first counts.
func (j *Job) Reply(reply protocol.Reply) {
	j.upward.mu.Lock()
	defer j.upward.mu.Unlock()
	j.upward.settle(reply)
}

// HoldCalls keeps new calls back until [Job.RepeatCalls]. A new connection may
// lead to no coordinator, and a call that was never sent is safe for any.
func (j *Job) HoldCalls() {
	j.upward.mu.Lock()
	defer j.upward.mu.Unlock()
	j.upward.held = true
}

// RepeatCalls sends the open calls, in order. Those up to the id heard have
// arrived before, and need no arguments.
func (j *Job) RepeatCalls(heard int) {
	u := &j.upward
	u.mu.Lock()
	defer u.mu.Unlock()
	u.held = false
	for _, c := range slices.Clone(u.open) {
		j.sendCall(c, heard)
	}
}

// OwnerChanged fails the open calls that an earlier coordinator may have acted
// on, since the new one can't tell. Only taskComplete and embedding do no harm twice.
func (j *Job) OwnerChanged() {
	u := &j.upward
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, c := range slices.Clone(u.open) {
		if c.sent && c.Helper != helper.TaskComplete.Name && c.Helper != helper.Embed.Name {
			u.settle(protocol.Reply{ID: c.ID, Error: ownerChanged})
		}
	}
}

// settle closes a call, if it is open. The caller holds mu.
func (u *upward) settle(reply protocol.Reply) {
	i := slices.IndexFunc(u.open, func(c *openCall) bool { return c.ID == reply.ID })
	if i < 0 {
		return
	}
	c := u.open[i]
	u.open = slices.Delete(u.open, i, i+1)
	if c.Helper == helper.TaskComplete.Name && reply.Error == "" {
		u.completion = c.Args
	}
	c.reply <- reply
}

// completed returns the arguments of the last taskComplete that succeeded.
func (u *upward) completed() json.RawMessage {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.completion
}
