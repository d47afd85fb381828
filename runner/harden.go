package runner

import (
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	// The runner only moves bytes. On one processor it does so with fewer
	// wake-ups, and its threads stay few on a large host.
	maxProcs     = 1
	spareThreads = 10
)

// harden protects the runner from the commands that it starts, which run as
// the same user.
func harden() error {
	// A command must not trace the runner, or take its socket through /proc.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return fmt.Errorf("become non-dumpable: %w", err)
	}

	// The kernel shields PID 1 only from signals that it has no handler for,
	// and Go handles nearly all. Ignoring these would be inherited by commands,
	// so they are caught and dropped.
	signal.Notify(make(chan os.Signal, 1),
		syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGILL, syscall.SIGTRAP, syscall.SIGABRT,
		syscall.SIGBUS, syscall.SIGFPE, syscall.SIGSEGV, syscall.SIGTERM, syscall.SIGSTKFLT, syscall.SIGSYS)

	runtime.GOMAXPROCS(maxProcs)
	reserveThreads(spareThreads)
	return nil
}

// reserveThreads has Go start n threads, which it keeps. Go dies if it needs a
// thread when a fork bomb has used up the sandbox's processes.
func reserveThreads(n int) {
	var locked, done sync.WaitGroup
	locked.Add(n)
	for range n {
		done.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			locked.Done()
			locked.Wait()
		})
	}
	done.Wait()
}
