// Package critical owns the sandbox's one critical section, in which files are
// read, changed and written back. Edits from all workers take turns in it, and
// a worker is not killed inside it, so a patch is never left half applied.
package critical

import (
	"context"
	"os"
	"time"

	"github.com/gofrs/flock"
)

const (
	// patience bounds how long a kill waits, since any process can hold the lock.
	patience = 3 * time.Second
	poll     = time.Millisecond
)

// lock returns a handle of its own, which excludes other goroutines too. The
// root directory is there in every image, even when the disk is full.
func lock() *flock.Flock { return flock.New("/", flock.SetFlag(os.O_RDONLY)) }

// Do runs edit in the critical section.
func Do[T any](edit func() (T, error)) (T, error) {
	l := lock()
	if err := l.Lock(); err != nil {
		var none T
		return none, err
	}
	defer l.Close()
	return edit()
}

// Between runs kill while no edit is under way, or after waiting a few seconds.
func Between(kill func()) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	l := lock()
	_, _ = l.TryLockContext(ctx, poll)
	defer l.Close()
	kill()
}
