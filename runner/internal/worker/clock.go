package worker

import (
	"errors"
	"os"
	"time"

	"github.com/dop251/goja"

	"github.com/berth/berth/runner/internal/critical"
	"github.com/berth/berth/runner/internal/ipc"
)

// interruptGrace is how long an interrupted script has to notice.
const interruptGrace = 250 * time.Millisecond

var errComputeTime = errors.New("computing time is up")

// A computeClock runs while JavaScript does, and stops the script at zero.
type computeClock struct {
	left time.Duration

	vm    *goja.Runtime
	task  func()
	enter goja.Callable
}

func newComputeClock(vm *goja.Runtime) *computeClock {
	c := &computeClock{vm: vm}
	// Entering through a function makes goja return exceptions as errors, and
	// run pending promise jobs on the way out.
	c.enter, _ = goja.AssertFunction(vm.ToValue(func(goja.FunctionCall) goja.Value {
		c.task()
		return goja.Undefined()
	}))
	return c
}

// run calls task within the runtime. Once the time is up it returns an error.
// If that interrupts a task, the process exits shortly after.
func (c *computeClock) run(task func()) error {
	if c.left <= 0 {
		return errComputeTime
	}
	start := time.Now()
	alarm := time.AfterFunc(c.left, func() {
		c.vm.Interrupt(errComputeTime)
		time.Sleep(interruptGrace)
		critical.Between(func() { os.Exit(ipc.ExitStuck) })
	})
	c.task = task
	_, err := c.enter(goja.Undefined())
	c.left -= time.Since(start)
	if !alarm.Stop() && !errors.Is(err, errComputeTime) {
		return errComputeTime
	}
	return err
}
