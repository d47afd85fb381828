package changes

import (
	"context"
	"crypto/sha256"
	"io"
	"io/fs"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	hashBudget  = 32 << 20 // bytes hashed for one mark
	maxHashed   = 1 << 20  // the largest file that is hashed
	minHashCost = 4 << 10  // what opening a file takes from the budget
)

// A digest is a SHA-256 sum. The empty one stands for unknown content.
type digest string

// A record describes a file or link.
type record struct {
	Mode     fs.FileMode
	Size     int64
	Modified int64 // mtime, in nanoseconds
	Changed  int64 // ctime, which no program can set back
	Target   string
	Sum      digest
}

// stat describes path, but for its Sum.
func stat(path string) (record, error) {
	info, err := os.Lstat(path)
	if err != nil {
		return record{}, err
	}
	r := record{
		Mode:     info.Mode(),
		Size:     info.Size(),
		Modified: info.ModTime().UnixNano(),
		Changed:  info.Sys().(*syscall.Stat_t).Ctim.Nano(),
	}
	if r.Mode&fs.ModeSymlink != 0 {
		r.Target, err = os.Readlink(path)
	}
	return r, err
}

// differs reports whether the file at path, described by now, is no longer as
// r recorded it. It reads the file only if its times alone have changed.
func (r record) differs(now record, path string) bool {
	switch {
	case r.Mode != now.Mode || r.Size != now.Size || r.Target != now.Target:
		return true
	case !r.Mode.IsRegular() || r.Modified == now.Modified && r.Changed == now.Changed:
		return false
	}
	return r.Sum == "" || r.Sum != hashFile(path, now.Mode)
}

// hashFile returns "" for anything but a small, readable, regular file.
func hashFile(path string, mode fs.FileMode) digest {
	data, ok := readSmall(path, mode)
	if !ok {
		return ""
	}
	sum := sha256.Sum256(data)
	return digest(sum[:])
}

func readSmall(path string, mode fs.FileMode) ([]byte, bool) {
	if !mode.IsRegular() {
		return nil, false
	}
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, false
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxHashed+1))
	return data, err == nil && len(data) <= maxHashed
}

// awaitFileClock returns once files get times later than t. Their clock lags by
// up to a kernel tick, within which a write would look older than the mark.
func awaitFileClock(ctx context.Context, t int64) error {
	const poll, maxPolls = 500 * time.Microsecond, 100 // bounded, should the clock be set back
	for range maxPolls {
		var now unix.Timespec
		if err := unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now); err != nil || now.Nano() > t {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(poll):
		}
	}
	return nil
}
