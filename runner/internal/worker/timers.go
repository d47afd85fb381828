package worker

import (
	"math"
	"slices"
	"sort"
	"time"

	"github.com/dop251/goja"
)

// A timer is a function that is due at some time.
type timer struct {
	id  int64
	due time.Time
	run func()

	// background marks a timer that doesn't keep a finished script waiting.
	background bool
}

// timers holds a script's timers in the order they fire: by time, then by age.
type timers struct {
	queue  []*timer
	lastID int64
	alarm  *time.Timer
}

// add schedules t after ms milliseconds, and gives it an id if it has none.
func (ts *timers) add(t *timer, ms float64) {
	if t.id == 0 {
		ts.lastID++
		t.id = ts.lastID
	}
	if math.IsNaN(ms) {
		ms = 0
	}
	t.due = time.Now().Add(time.Duration(min(max(ms, 0), math.MaxInt32) * float64(time.Millisecond)))
	i := sort.Search(len(ts.queue), func(i int) bool { return ts.queue[i].due.After(t.due) })
	ts.queue = slices.Insert(ts.queue, i, t)
}

func (ts *timers) remove(id int64) {
	ts.queue = slices.DeleteFunc(ts.queue, func(t *timer) bool { return t.id == id })
}

// next returns a channel that is ready when the first timer is due.
func (ts *timers) next() <-chan time.Time {
	if len(ts.queue) == 0 {
		return nil
	}
	wait := time.Until(ts.queue[0].due)
	if ts.alarm == nil {
		ts.alarm = time.NewTimer(wait)
	} else {
		ts.alarm.Reset(wait)
	}
	return ts.alarm.C
}

func (ts *timers) pop() *timer {
	t := ts.queue[0]
	ts.queue = ts.queue[1:]
	return t
}

func (r *run) installTimers() {
	r.define("setTimeout", func(call goja.FunctionCall) goja.Value {
		t := &timer{run: r.callback(call, 2)}
		r.timers.add(t, call.Argument(1).ToFloat())
		return r.vm.ToValue(t.id)
	})
	r.define("setImmediate", func(call goja.FunctionCall) goja.Value {
		t := &timer{run: r.callback(call, 1)}
		r.timers.add(t, 0)
		return r.vm.ToValue(t.id)
	})
	r.define("setInterval", func(call goja.FunctionCall) goja.Value {
		callback, ms := r.callback(call, 2), call.Argument(1).ToFloat()
		if !(ms >= 1) { // NaN too
			ms = 1
		}
		t := &timer{background: true}
		t.run = func() {
			r.timers.add(t, ms) // first, so that the callback can clear it
			callback()
		}
		r.timers.add(t, ms)
		return r.vm.ToValue(t.id)
	})
	for _, name := range []string{"clearTimeout", "clearInterval", "clearImmediate"} {
		r.define(name, func(call goja.FunctionCall) goja.Value {
			r.timers.remove(call.Argument(0).ToInteger())
			return goja.Undefined()
		})
	}
}

// callback binds a call's first argument to its arguments from index rest on.
func (r *run) callback(call goja.FunctionCall, rest int) func() {
	f, ok := goja.AssertFunction(call.Argument(0))
	if !ok {
		panic(r.vm.NewTypeError("the first argument of a timer must be a function; to wait, use await sleep(ms)"))
	}
	args := slices.Clone(call.Arguments[min(rest, len(call.Arguments)):])
	return func() { must(f(goja.Undefined(), args...)) }
}
