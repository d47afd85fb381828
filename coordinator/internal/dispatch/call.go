package dispatch

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync"

	"github.com/berth/berth/internal/execution"
	"github.com/berth/berth/internal/helper"
	"github.com/berth/berth/internal/protocol"
	"github.com/berth/berth/internal/size"
)

const (
	// maxOpenCalls is more than a runner makes at once.
	maxOpenCalls = 256

	// The newest replies are kept, in case they were lost. The last one always is.
	keptReplies = 1024
	keptBytes   = 8 * size.MiB

	replyLost = "interrupted: the call's answer was lost, and the call is not made again"
)

// call starts a call that is new and next in order, and answers a repeat.
func (f *flight) call(ctx context.Context, call protocol.Call) {
	switch isNew, again := f.calls.admit(call); {
	case again != nil:
		_ = f.sandbox.send(protocol.Down{Reply: again}) // it could be sent before
	case !isNew || f.sandbox.detached():
	case !f.serves(call.Helper):
		f.reply(call.ID, nil, errors.New("this script has no such helper"))
	case f.calls.crowded():
		f.reply(call.ID, nil, errors.New("too many calls at once"))
	default:
		f.completed = f.completed || call.Helper == helper.TaskComplete.Name
		id, resume := call.ID, f.pauseFor(call.Helper)
		f.job.Call(ctx, execution.Call{
			Helper: call.Helper, Args: call.Args,
			Reply: func(value json.RawMessage, err error) {
				resume()
				f.reply(id, value, err)
			},
		})
	}
}

func (f *flight) serves(name string) bool {
	return f.job.Call != nil && slices.Contains(f.job.Helpers, name)
}

// pauseFor stops the job's clock for a helper that the runner's stops for.
func (f *flight) pauseFor(name string) (resume func()) {
	if !helper.Unmetered(name) {
		return func() {}
	}
	f.paused.Add(1)
	resumeClock := f.clock.Pause()
	return sync.OnceFunc(func() {
		resumeClock()
		f.paused.Add(-1)
	})
}

func (f *flight) reply(id int, value json.RawMessage, err error) {
	reply := protocol.Reply{Job: f.job.ID, ID: id, Value: value}
	if err == nil {
		err = f.sandbox.send(protocol.Down{Reply: &reply})
	}
	if err != nil {
		reply.Value, reply.Error = nil, err.Error()
		_ = f.sandbox.send(protocol.Down{Reply: &reply}) // the job's deadline covers a failure
	}
	f.calls.answered(reply)
}

// A callBook lets each of a job's calls start once, and in order, in bounded
// memory. Ids rise, so the highest that was admitted tells a new call from a
// repeat. The zero value is ready to use, from any goroutine.
type callBook struct {
	mu     sync.Mutex
	last   int
	open   []int
	kept   []keptReply // oldest first
	bytes  int         // in kept
	checks int
}

type keptReply struct {
	protocol.Reply
	repeated int // the check after which it was last repeated
}

func (r keptReply) size() int { return len(r.Value) + len(r.Error) }

// admit says whether to start the call, or else what to answer, if anything.
func (b *callBook) admit(call protocol.Call) (isNew bool, again *protocol.Reply) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case call.ID > b.last && call.After <= b.last:
		b.last, b.open = call.ID, append(b.open, call.ID)
		return true, nil
	case call.ID > b.last: // one before it was lost, and the next check brings both
		return false, nil
	case slices.Contains(b.open, call.ID):
		return false, nil
	}
	i := slices.IndexFunc(b.kept, func(r keptReply) bool { return r.ID == call.ID })
	if i < 0 {
		return false, &protocol.Reply{Job: call.Job, ID: call.ID, Error: replyLost}
	}
	if b.kept[i].repeated == b.checks { // or a few bytes could fetch a large reply without end
		return false, nil
	}
	b.kept[i].repeated = b.checks
	return false, new(b.kept[i].Reply)
}

func (b *callBook) crowded() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.open) > maxOpenCalls
}

func (b *callBook) answered(reply protocol.Reply) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.open = slices.DeleteFunc(b.open, func(id int) bool { return id == reply.ID })
	kept := keptReply{Reply: reply}
	b.kept, b.bytes = append(b.kept, kept), b.bytes+kept.size()
	for len(b.kept) > keptReplies || b.bytes > keptBytes && len(b.kept) > 1 {
		b.bytes -= b.kept[0].size()
		b.kept[0], b.kept = keptReply{}, b.kept[1:]
	}
}

// check notes that the runner is asked to repeat its calls, and returns the id
// of the last that arrived.
func (b *callBook) check() (heard int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.checks++
	return b.last
}
