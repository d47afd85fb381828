// Package kernel owns a sandbox's Python kernel: an ipykernel that starts on
// first use, and that callers take turns on.
//
// Requests, displays, results and errors travel over the Jupyter protocol.
// Standard output and error don't: each cell gets a pipe, as a command does. So
// a flood is held up rather than queued, subprocesses print in order, a crash
// loses nothing, and what a cell leaves running can't print into the next.
// launch.py is the kernel's half of that.
package kernel

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/berth/berth/runner/internal/proc"
	"github.com/berth/berth/runner/internal/shell"
)

// A Kernel is the line of callers, and the process that they share.
type Kernel struct {
	procs *proc.Table
	shell *shell.Shell
	idle  time.Duration

	mu    sync.Mutex
	queue []*Ticket   // the first has the kernel
	timer *time.Timer // runs while the line is empty

	// These belong to the first in line.
	running *instance
	lost    string // how the last instance ended, if no caller has been told
}

// New returns a kernel that shuts down whenever it has been unused for idle.
func New(procs *proc.Table, shell *shell.Shell, idle time.Duration) *Kernel {
	return &Kernel{procs: procs, shell: shell, idle: idle}
}

// A Ticket is a place in the line. Reset, Start and Run may be called between a
// successful Wait and End.
type Ticket struct {
	kernel *Kernel
	first  chan struct{}
}

// Queue takes the last place in the line. The caller must End the turn.
func (k *Kernel) Queue() *Ticket {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.enqueue()
}

func (k *Kernel) enqueue() *Ticket {
	t := &Ticket{kernel: k, first: make(chan struct{})}
	k.queue = append(k.queue, t)
	if len(k.queue) == 1 {
		close(t.first)
	}
	if k.timer != nil {
		k.timer.Stop()
		k.timer = nil
	}
	return t
}

// Wait returns when the turn has come, or ctx has ended.
func (t *Ticket) Wait(ctx context.Context) error {
	select {
	case <-t.first:
	case <-ctx.Done():
	}
	return context.Cause(ctx)
}

// End leaves the line, whether or not the turn has come.
func (t *Ticket) End() {
	k := t.kernel
	k.mu.Lock()
	defer k.mu.Unlock()
	position := slices.Index(k.queue, t)
	k.queue = slices.Delete(k.queue, position, position+1)
	switch {
	case position > 0:
	case len(k.queue) > 0:
		close(k.queue[0].first)
	case k.running != nil:
		k.timer = time.AfterFunc(k.idle, k.stopIfIdle)
	}
}

// stopIfIdle shuts the kernel down, unless a caller has just come.
func (k *Kernel) stopIfIdle() {
	k.mu.Lock()
	if len(k.queue) > 0 {
		k.mu.Unlock()
		return
	}
	ticket := k.enqueue()
	k.mu.Unlock()

	defer ticket.End()
	k.stop(fmt.Sprintf("was shut down after %s idle", k.idle))
}

// stop kills the instance, if there is one. The next caller is told how, unless
// that is empty.
func (k *Kernel) stop(how string) {
	if k.running != nil {
		k.running.close()
	}
	k.running, k.lost = nil, how
}

// Reset kills the kernel, and all that its cells started.
func (t *Ticket) Reset() { t.kernel.stop("") }

// Start starts the kernel, unless it is running. It passes note what the caller
// wouldn't expect: that state was lost, or that a virtualenv is not used.
func (t *Ticket) Start(ctx context.Context, note func(string)) (err error) {
	k := t.kernel
	if k.running != nil && k.running.exited() {
		k.stop(fmt.Sprintf("died between cells (exit code %d)", k.running.process.ExitCode()))
	}
	if k.running != nil {
		return nil
	}
	if k.lost != "" {
		note("The Python kernel " + k.lost + ", and its state was lost. This is a new one.")
		k.lost = ""
	}
	k.running, err = k.startBest(ctx, note)
	return err
}
