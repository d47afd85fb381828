package imagebuild

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"
)

const (
	// lockDir is not os.TempDir, which differs between users of one daemon.
	lockDir  = "/tmp"
	lockPoll = 100 * time.Millisecond
)

// lock takes a lock that all users of this machine share, and that a process
// gives up when it dies. It calls onWait once if another holds it.
func lock(ctx context.Context, name string, onWait func()) (unlock func(), err error) {
	path := filepath.Join(lockDir, name+".lock")
	onWait = sync.OnceFunc(onWait)
	for {
		f, err := tryLock(path)
		if err == nil {
			return func() {
				_ = os.Remove(path) // Another user's file stays, and serves again.
				_ = f.Close()
			}, nil
		}
		if !errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, fmt.Errorf("lock %s: %w", path, err)
		}
		onWait()
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(lockPoll):
		}
	}
}

// tryLock returns the locked file, or EWOULDBLOCK.
func tryLock(path string) (*os.File, error) {
	// Reading is enough for flock, and is all that another user's file allows.
	const flags = os.O_RDONLY | syscall.O_NOFOLLOW | syscall.O_NONBLOCK
	for {
		f, err := os.OpenFile(path, flags, 0)
		if errors.Is(err, fs.ErrNotExist) {
			if err = createReadable(path); err == nil || errors.Is(err, fs.ErrExist) {
				continue
			}
		}
		if err != nil {
			return nil, err
		}
		if err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
			return nil, errors.Join(err, f.Close())
		}
		held, err := f.Stat()
		if err != nil {
			return nil, errors.Join(err, f.Close())
		}
		if now, err := os.Lstat(path); err == nil && os.SameFile(held, now) {
			return f, nil
		}
		_ = f.Close() // Its last holder removed it, so it guards nothing.
	}
}

// createReadable makes an empty file that everyone can read from the moment it
// exists, whatever the umask.
func createReadable(path string) error {
	f, err := os.CreateTemp(filepath.Split(path))
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	if err := errors.Join(f.Chmod(0o444), f.Close()); err != nil {
		return err
	}
	return os.Link(f.Name(), path)
}
