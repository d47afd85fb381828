package worker

import (
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/dop251/goja"

	"github.com/berth/berth/bus"
	"github.com/berth/berth/internal/execution"
	"github.com/berth/berth/runner/internal/globals"
	"github.com/berth/berth/runner/internal/ipc"
	"github.com/berth/berth/runner/internal/script"
	"github.com/berth/berth/runner/internal/web"
)

const maxCallDepth = 10_000

var errRunnerGone = errors.New("the runner has hung up")

// A run is one script's runtime and event loop. Only the goroutine that calls
// execute touches it, except where a method says otherwise.
type run struct {
	conn  *ipc.Conn
	inbox <-chan ipc.Message

	vm      *goja.Runtime
	globals *globals.Globals
	clock   *computeClock
	timers  timers
	calls   calls
	limits  bus.Limits
	web     func() *web.Client // safe for concurrent use

	body      *goja.Promise   // the script's function
	unhandled []*goja.Promise // rejected, with no handler so far
	thrown    []goja.Value    // by timers' callbacks
	fatal     error           // what JavaScript can't catch
}

func newRun(conn *ipc.Conn, inbox <-chan ipc.Message) *run {
	r := &run{conn: conn, inbox: inbox, vm: goja.New()}
	r.vm.SetMaxCallStackSize(maxCallDepth)
	r.vm.SetPromiseRejectionTracker(r.trackRejection)
	r.clock, r.calls = newComputeClock(r.vm), newCalls(r.vm)
	r.globals = globals.Install(r.vm, globals.Host{
		Print: r.print,
		After: func(ms float64, f func()) { r.timers.add(&timer{run: f, background: true}, ms) },
		Hint:  hint,
		Fetch: r.fetch,
	})
	r.installTimers()
	r.installHelpers()
	return r
}

// execute runs the script until it and every helper that it called are done,
// and returns the message that ends the job.
func (r *run) execute(start ipc.Start) ipc.Message {
	r.limits = start.Limits
	r.web = sync.OnceValue(func() *web.Client { return web.NewClient(start.Limits, start.Roots) })
	r.clock.left = start.Limits.ComputeTime
	program, err := script.Compile(start.Job.Script)
	if err != nil {
		return r.done(execution.StatusError, describeSyntaxError(err, start.Job.Script))
	}
	r.print(describeRepairs(program.Repaired))

	r.enter(func() {
		globals.Polyfill(r.vm, start.Job.Script)
		r.installJob(start.Job)
		if main, ok := goja.AssertFunction(must(r.vm.RunProgram(program.Program))); ok {
			r.body, _ = must(main(goja.Undefined())).Export().(*goja.Promise)
		}
		if r.body == nil {
			panic(r.vm.NewTypeError("the script closes a bracket that it didn't open"))
		}
	})
	for r.fatal == nil && r.waiting() {
		r.step()
	}
	status, last := r.outcome()
	if status == execution.StatusError && failedAsTag(last, start.Job.Script) {
		last += useText
	}
	return r.done(status, last)
}

// waiting reports whether something that the script needs is still to come.
// Helper calls always finish. Timers don't outlive a failure, and an interval
// doesn't outlive the script's body.
func (r *run) waiting() bool {
	switch {
	case r.calls.open > 0:
		return true
	case len(r.thrown) > 0 || r.body == nil || r.body.State() == goja.PromiseStateRejected:
		return false
	case r.body.State() == goja.PromiseStatePending:
		return len(r.timers.queue) > 0
	}
	return slices.ContainsFunc(r.timers.queue, func(t *timer) bool { return !t.background })
}

// step waits for one thing to happen, and lets the script react.
func (r *run) step() {
	select {
	case settle := <-r.calls.finished:
		r.calls.open--
		r.enter(settle)
	case m, ok := <-r.inbox:
		if !ok || m.Reply == nil {
			r.fatal = errRunnerGone
			return
		}
		r.enter(func() { r.settleRemote(*m.Reply, m.Body) })
	case <-r.timers.next():
		r.enter(r.timers.pop().run)
	}
}

// enter runs f, and then the promise jobs that it caused, on the script's clock.
func (r *run) enter(f func()) {
	err := r.clock.run(f)
	if thrown, ok := err.(*goja.Exception); ok { //nolint:errorlint // uncatchable errors wrap an Exception too
		r.thrown = append(r.thrown, thrown.Value())
	} else if err != nil {
		r.fatal = err
	}
}

func (r *run) trackRejection(p *goja.Promise, op goja.PromiseRejectionOperation) {
	if op == goja.PromiseRejectionReject {
		r.unhandled = append(r.unhandled, p)
		return
	}
	// The promise that gets a handler is nearly always the newest.
	for i, rejected := range slices.Backward(r.unhandled) {
		if rejected == p {
			r.unhandled = slices.Delete(r.unhandled, i, i+1)
			return
		}
	}
}

// print sends output to the runner at once, so that it survives a kill. It is
// safe for concurrent use.
func (r *run) print(text string) {
	for text != "" {
		n := min(len(text), ipc.MaxPrint)
		_ = r.conn.Send(ipc.Message{Body: []byte(text[:n])}) // without a runner, nobody is listening
		text = text[n:]
	}
}

// done returns the job's last message, which carries the end of its output.
func (r *run) done(status execution.Status, last string) ipc.Message {
	if len(last) > ipc.MaxPrint {
		r.print(last)
		last = ""
	}
	// Calls are left open by a fatal error, or by a getter of the script's value.
	// They must not go on into the next job.
	retire := r.fatal != nil || r.calls.open > 0 || bloated()
	return ipc.Message{Done: &ipc.Done{Status: status, Retire: retire}, Body: []byte(last)}
}

// line returns text with exactly one newline at its end.
func line(text string) string { return strings.TrimRight(text, "\n") + "\n" }
