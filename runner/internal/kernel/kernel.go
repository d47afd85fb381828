// Package kernel manages a sandbox's Python kernel: an ipykernel that starts on
// first use and serves one caller at a time.
//
// Requests, displays, results and errors travel over the Jupyter protocol.
// Standard output and error don't: each cell gets a pipe, as a command does. As a
// result, heavy output blocks instead of queueing, subprocesses print in order, a
// crash loses no output, and a process that one cell leaves running can't print
// into the next. launch.py implements the kernel's side.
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

// A Kernel is a Python process and the queue of callers that share it.
type Kernel struct {
	procs *proc.Table
	shell *shell.Shell
	idle  time.Duration

	mu    sync.Mutex
	queue []*Ticket   // the first ticket holds the kernel
	timer *time.Timer // runs while the queue is empty

	// Only the holder of the first ticket uses these fields.
	running *instance
	lost    string // how the last instance ended, if no caller has been told
}

// New returns a kernel that shuts down whenever it has been unused for idle.
func New(procs *proc.Table, shell *shell.Shell, idle time.Duration) *Kernel {
	return &Kernel{procs: procs, shell: shell, idle: idle}
}

// A Ticket is a position in the kernel's queue. Reset, Start and Run may be called
// between a successful Wait and End.
type Ticket struct {
	kernel *Kernel
	first  chan struct{}
}

// Queue returns a ticket at the end of the queue. The caller must End it.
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

// Wait returns when the ticket is first in the queue, or ctx has ended.
func (t *Ticket) Wait(ctx context.Context) error {
	select {
	case <-t.first:
	case <-ctx.Done():
	}
	return context.Cause(ctx)
}

// End removes the ticket from the queue, whether or not it was first.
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

// stopIfIdle shuts the kernel down, unless a caller has joined the queue.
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

// stop kills the kernel process, if there is one. A non-empty how is reported to
// the next caller as the reason.
func (k *Kernel) stop(how string) {
	if k.running != nil {
		k.running.close()
	}
	k.running, k.lost = nil, how
}

// Reset kills the kernel, and all that its cells started.
func (t *Ticket) Reset() { t.kernel.stop("") }

// Start starts the kernel, unless it is running. It calls note if the previous
// kernel's state was lost, or if a virtualenv can't be used.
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
