package dispatch

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/berth/berth/bus"
	"github.com/berth/berth/internal/countdown"
	"github.com/berth/berth/internal/execution"
	"github.com/berth/berth/internal/protocol"
	"github.com/berth/berth/internal/size"
)

// A job's inbox holds all the calls that a runner makes at once, and some
// seconds of output. What a slow reader leaves no room for is dropped, output
// first. A dropped call comes again, like one that was lost.
const (
	inboxLength = 256
	inboxBytes  = 64 * size.MiB
)

// errUnheard is for a job that provably never reached its sandbox.
var errUnheard = errors.New("the sandbox ended before the script reached it")

// A flight is a job between its publication and its result.
type flight struct {
	sandbox *sandbox
	job     execution.Job
	adopted bool // an earlier coordinator sent the job
	limits  bus.Limits

	inbox   chan protocol.Up
	queued  atomic.Int64 // bytes in the inbox
	result  chan protocol.Result
	nudge   chan struct{} // there is reason to check now
	bounced atomic.Bool   // the first Run reached no node

	clock  *countdown.Timer
	paused atomic.Int32 // calls that hold the clock
	calls  callBook

	// The rest belongs to the goroutine of await.
	polled     <-chan outcome // nil unless a poll is under way
	checked    bool           // a Check has had no Unknown yet
	resent     bool           // Run was sent more than once
	cancelling bool
	missing    bool  // the job is adopted, and the runner never had it
	completed  bool  // taskComplete was called
	limited    bool  // a connection met a limit
	live       int64 // bytes passed to job.Output
}

func (s *sandbox) execute(ctx context.Context, job execution.Job, adopted bool) (execution.Result, error) {
	f := &flight{
		sandbox: s, job: job, adopted: adopted, limits: s.owner.settings.Limits,
		inbox: make(chan protocol.Up, inboxLength), result: make(chan protocol.Result, 1), nudge: make(chan struct{}, 1),
	}
	s.mu.Lock()
	_, running := s.jobs[job.ID]
	if !running {
		s.jobs[job.ID] = f
	}
	s.mu.Unlock()
	if running {
		return execution.Result{}, fmt.Errorf("job %s is already running", job.ID)
	}
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.jobs, job.ID)
	}()

	start := time.Now()
	if adopted {
		f.remind()
	} else if s.life.Err() != nil {
		return execution.Result{}, errUnheard
	} else if err := s.sendOrBounce(f.run(), s.bounce+job.ID); err != nil {
		return ended(execution.StatusError, fmt.Sprintf("The script can't be sent: %v. Split the work.", err)), nil
	}
	result, err := f.await(ctx)
	if err == nil && !adopted {
		result.DurationMS = time.Since(start).Milliseconds()
	}
	return result, err
}

// await serves the job until it ends.
func (f *flight) await(ctx context.Context) (execution.Result, error) {
	s, cancelled := f.sandbox, ctx.Done()
	ctx, endCalls := context.WithCancel(ctx)
	defer endCalls()
	var timeUp atomic.Bool
	f.clock = countdown.Start(f.limits.ScriptTime, func() { timeUp.Store(true) })
	defer f.clock.Stop()
	tick := time.NewTicker(s.owner.pace.check)
	defer tick.Stop()

	late := 0 // checks since the job had to end, through a node that answered
	for {
		select {
		case msg := <-f.inbox:
			f.handle(ctx, msg)
		case result := <-f.result:
			return f.finish(ctx, result), nil
		case <-tick.C:
			f.check()
		case <-f.nudge:
			f.check()
		case <-cancelled:
			cancelled, f.cancelling = nil, true
			f.remind()
			tick.Reset(s.owner.pace.check)
		case poll := <-f.polled:
			f.polled = nil
			f.reportEgress()
			if poll.err != nil {
				late = 0
			} else if f.cancelling || timeUp.Load() && f.paused.Load() == 0 {
				late++
			}
			if late >= s.owner.pace.grace && len(f.result) == 0 && s.life.Err() == nil {
				return f.abandon()
			}
		case <-s.life.Done():
			if len(f.result) == 0 {
				return f.orphaned()
			}
		}
	}
}

func (f *flight) run() protocol.Down {
	return protocol.Down{Run: &protocol.Job{
		ID: f.job.ID, Script: f.job.Script, Text: f.job.Text,
		Helpers: f.job.Helpers, Denied: f.job.Denied, Asked: f.job.Asked,
	}}
}

// check asks the runner about the job, and the node about the runner.
func (f *flight) check() {
	f.remind()
	if f.polled == nil {
		f.polled = f.sandbox.poll()
	}
}

// remind tells the runner what is wanted of it. Either way, it answers for a
// finished job with the result.
func (f *flight) remind() {
	msg := protocol.Down{Cancel: f.job.ID}
	if !f.cancelling {
		msg, f.checked = protocol.Down{Check: f.job.ID, Heard: f.calls.check()}, true
	}
	_ = f.sandbox.send(msg) // it is small
}

// unknown acts on the runner's word that it never had the job. A script is far
// larger than that word, so it counts once for each time it was asked for.
func (f *flight) unknown() {
	if !f.checked {
		return
	}
	f.checked = false
	switch {
	case f.cancelling:
	case f.adopted: // a job that the runner has as cancelled can never start
		f.missing, f.cancelling = true, true
		f.remind()
	default:
		f.resent = true
		_ = f.sandbox.send(f.run()) // it could be sent before
	}
}

// deliver queues a message without blocking. A nil flight is an unknown job.
func (f *flight) deliver(msg protocol.Up) {
	switch {
	case f == nil:
	case msg.Result != nil:
		offer(f.result, *msg.Result)
	case msg.Output != nil && len(f.inbox) >= inboxLength/2:
	case len(f.inbox) < inboxLength && f.queued.Load() < inboxBytes:
		f.queued.Add(payload(msg))
		f.inbox <- msg
	}
}

func payload(msg protocol.Up) int64 {
	switch {
	case msg.Output != nil:
		return int64(len(msg.Output.Text))
	case msg.Call != nil:
		return int64(len(msg.Call.Args) + len(msg.Call.Helper))
	}
	return 0
}

func (f *flight) handle(ctx context.Context, msg protocol.Up) {
	f.queued.Add(-payload(msg))
	switch {
	case msg.Output != nil:
		f.output(msg.Output.Text)
	case msg.Call != nil:
		f.call(ctx, *msg.Call)
	default:
		f.unknown()
	}
}
