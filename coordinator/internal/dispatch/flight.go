package dispatch

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/berth/berth/bus"
	"github.com/berth/berth/bus/helper"
	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/internal/countdown"
	"github.com/berth/berth/internal/plain"
	"github.com/berth/berth/internal/size"
	"github.com/berth/berth/provider"
)

const (
	// grace is how long a runner may take to settle a job that has to end.
	// After that, its container is killed.
	grace = 10 * time.Second

	// A job's inbox holds all the calls that a runner makes at once, and some
	// seconds of output. What a slow reader leaves no room for is dropped,
	// output first.
	inboxLength = 256
	inboxBytes  = 64 * size.MiB

	maxArtifactPath = 255

	// egressInterval is how often a long job collects its connections. Asking
	// for them, rather than being told, lets the node coalesce a flood.
	egressInterval = 5 * time.Second
)

var imageTypes = []string{"image/png", "image/jpeg", "image/gif", "image/webp"}

// A flight is a job between its publication and its result.
type flight struct {
	job    coordinator.Job
	limits bus.Limits
	link   *bus.Link[bus.Down]

	inbox       chan bus.Up
	queued      atomic.Int64 // bytes in the inbox
	result      chan bus.Result
	reconnected chan struct{}

	clock   *countdown.Timer
	limited bool  // a connection met a limit
	live    int64 // bytes passed to job.Output
}

func (s *sandbox) execute(ctx context.Context, job coordinator.Job) (coordinator.Result, error) {
	f := &flight{
		job: job, limits: s.settings.Limits, link: s.link,
		inbox: make(chan bus.Up, inboxLength), result: make(chan bus.Result, 1), reconnected: make(chan struct{}, 1),
	}
	s.mu.Lock()
	_, running := s.jobs[job.ID]
	if !running {
		s.jobs[job.ID] = f
	}
	s.mu.Unlock()
	if running {
		return coordinator.Result{}, fmt.Errorf("job %s is already running", job.ID)
	}
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.jobs, job.ID)
	}()
	return f.await(ctx, s)
}

// await publishes the job, and serves it until it ends.
func (f *flight) await(ctx context.Context, s *sandbox) (coordinator.Result, error) {
	// order is the last thing that the runner was told, and is told again
	// after it reconnects.
	order := bus.Down{Run: &bus.Job{
		ID: f.job.ID, Script: f.job.Script, Text: f.job.Text,
		Helpers: f.job.Helpers, Denied: f.job.Denied, Asked: f.job.Asked,
	}}
	if err := f.link.Send(order); errors.Is(err, bus.ErrTooLarge) {
		return ended(coordinator.StatusError, fmt.Sprintf("The script can't be sent: %v. Split the work.", err)), nil
	} else if err != nil {
		return coordinator.Result{}, err
	}

	cancelled := ctx.Done()
	ctx, endCalls := context.WithCancel(ctx)
	defer endCalls()
	overdue := make(chan struct{}, 1)
	expire := func() { offer(overdue, struct{}{}) }
	f.clock = countdown.Start(f.limits.ScriptTime+grace, expire)
	defer f.clock.Stop()
	poll := time.NewTicker(egressInterval)
	defer poll.Stop()
	defer f.reportEgress(s)
	for {
		select {
		case msg := <-f.inbox:
			f.handle(ctx, msg)
		case result := <-f.result:
			f.reportEgress(s)
			return f.finish(ctx, result), nil
		case <-poll.C:
			f.reportEgress(s)
		case <-f.reconnected:
			_ = f.link.Send(order) // the deadline covers a failure
		case <-cancelled:
			cancelled, order = nil, bus.Down{Cancel: f.job.ID}
			_ = f.link.Send(order)
			defer time.AfterFunc(grace, expire).Stop() // this case runs once
		case <-overdue:
			if len(f.result) == 0 {
				return f.abandon(ctx, s), nil
			}
		case <-s.life.Done():
			if len(f.result) == 0 {
				return ended(coordinator.StatusInterrupted, fmt.Sprintf(
					"The sandbox ended while the script ran: %v. %s", context.Cause(s.life), afterRestart)), nil
			}
		}
	}
}

func (f *flight) reportEgress(s *sandbox) {
	if f.job.Egress == nil {
		return
	}
	polled, _ := s.node.Poll(context.Background(), s.id)
	for _, report := range polled.Egress {
		f.job.Egress(report)
		f.limited = f.limited || report.Verdict == bus.VerdictLimited
	}
}

const limitNote = "\n[A connection was cut at the session's limit (--egress-bytes or --egress-connections).]\n"

const afterRestart = "The script may have run in part. The next one gets a new sandbox, with the same files and no background processes."

// abandon kills a sandbox that has not ended the job in time.
func (f *flight) abandon(ctx context.Context, s *sandbox) coordinator.Result {
	_ = s.stop() // the executor tries again, and reports it, before the next job
	if ctx.Err() != nil {
		return ended(coordinator.StatusCancelled, "The script was cancelled, and its sandbox had to be killed. "+afterRestart)
	}
	return ended(coordinator.StatusTimeout, fmt.Sprintf(
		"The script timed out after %s (--script-timeout), and its sandbox had to be killed. %s", f.limits.ScriptTime, afterRestart))
}

// deliver queues a message without blocking. A nil flight is an unknown job.
func (f *flight) deliver(msg bus.Up) {
	switch {
	case f == nil:
	case msg.Output != nil && len(f.inbox) >= inboxLength/2:
	case msg.Output == nil && msg.Call == nil:
		offer(f.result, *msg.Result)
	case len(f.inbox) < inboxLength && f.queued.Load() < inboxBytes:
		f.queued.Add(payload(msg))
		f.inbox <- msg
	case msg.Call != nil:
		f.reply(*msg.Call, nil, errors.New("too many calls at once"))
	}
}

func payload(msg bus.Up) int64 {
	var n int
	if msg.Output != nil {
		n += len(msg.Output.Text)
	}
	if msg.Call != nil {
		n += len(msg.Call.Args) + len(msg.Call.Helper)
	}
	return int64(n)
}

func (f *flight) handle(ctx context.Context, msg bus.Up) {
	f.queued.Add(-payload(msg))
	switch call := msg.Call; {
	case msg.Output != nil:
		f.output(msg.Output.Text)
	case f.job.Call == nil || !slices.Contains(f.job.Helpers, call.Helper):
		f.reply(*call, nil, errors.New("this script has no such helper"))
	default:
		resume := func() {}
		if helper.Unmetered(call.Helper) {
			resume = f.clock.Pause()
		}
		f.job.Call(ctx, coordinator.Call{
			Helper: call.Helper, Args: call.Args,
			Reply: func(value json.RawMessage, err error) {
				resume()
				f.reply(*call, value, err)
			},
		})
	}
}

func (f *flight) reply(call bus.Call, value json.RawMessage, err error) {
	reply := bus.Reply{Job: f.job.ID, ID: call.ID, Value: value}
	if err == nil {
		err = f.link.Send(bus.Down{Reply: &reply})
	}
	if err != nil {
		reply.Value, reply.Error = nil, err.Error()
		_ = f.link.Send(bus.Down{Reply: &reply}) // the runner fails its open calls when it reconnects
	}
}

// output passes on live output, bounded and cleaned again. Cleaning can make a
// byte into three, and the runner's limit counts bytes as they were printed.
func (f *flight) output(text string) {
	const growth, noticeRoom = 3, 128
	text = plain.Text(plain.Head(text, int(growth*f.limits.Live+noticeRoom-f.live)))
	f.live += int64(len(text))
	if f.job.Output != nil && text != "" {
		f.job.Output(text)
	}
}

// finish handles what was sent before the result, and checks the result.
func (f *flight) finish(ctx context.Context, r bus.Result) coordinator.Result {
	for range len(f.inbox) {
		f.handle(ctx, <-f.inbox)
	}
	f.output(r.Live)

	result := coordinator.Result{Status: coordinator.Status(r.Status), Output: plain.Text(r.Output), Truncated: r.Truncated}
	// A transfer that is cut halfway has no way to say why.
	if f.limited && !strings.Contains(result.Output, "--egress-") && len(result.Output)+len(limitNote) <= int(f.limits.Result) {
		result.Output += limitNote
	}
	if limit := int(f.limits.Result); len(result.Output) > limit {
		result.Output, result.Truncated = plain.Head(result.Output, limit), true
	}
	if a := r.Artifact; len(a) <= maxArtifactPath && a == path.Clean(plain.Line(a)) && path.Dir(a) == bus.ArtifactDir {
		result.Artifact = a
	}
	for _, image := range r.Images[:min(len(r.Images), bus.MaxImages)] {
		// The bytes say what they are, since a service refuses a mislabelled image.
		if kind := http.DetectContentType(image.Data); len(image.Data) <= bus.MaxImageSize && slices.Contains(imageTypes, kind) {
			result.Images = append(result.Images, provider.Image{MediaType: kind, Data: image.Data})
		}
	}
	switch r.Status {
	case bus.StatusOK, bus.StatusError, bus.StatusTimeout, bus.StatusCancelled, bus.StatusInterrupted:
	default:
		result.Status = coordinator.StatusError
	}
	return result
}
