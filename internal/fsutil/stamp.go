// Package fsutil detects changes to files from their metadata, and replaces
// files atomically.
//
// Equal stamps alone don't prove that a file is unchanged. File times advance in
// ticks, a write sets them when it begins, and writes through a memory mapping
// set them only once. A caller therefore takes a [Checkpoint] before it stats
// and reads a file, and later relies on the file's [Stamp] only if the
// checkpoint trusted it.
package fsutil

import (
	"bytes"
	"context"
	"os"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// CoarsestTick is the time step of a file system that keeps no fractions of a second.
	CoarsestTick = 2 * time.Second

	// slowestWrite is the longest that writing one byte is assumed to take.
	slowestWrite = 20 * time.Nanosecond
	// longestWrite is the most bytes that Linux writes in one call.
	longestWrite = 1 << 31

	pollInterval = 500 * time.Microsecond
)

// A Stamp identifies one state of a file. It includes the change time, which,
// unlike the modification time, no program can set back.
type Stamp struct {
	Inode        uint64
	Size         int64
	Mtime, Ctime unix.Timespec
}

// StampOf returns the stamp of the file that stat describes.
func StampOf(stat *unix.Stat_t) Stamp {
	return Stamp{Inode: stat.Ino, Size: stat.Size, Mtime: stat.Mtim, Ctime: stat.Ctim}
}

// TickEnd returns the time after which a write gives the file another change time.
func (s Stamp) TickEnd() time.Time {
	changed := time.Unix(s.Ctime.Unix())
	if s.Ctime.Nsec == 0 {
		return changed.Add(CoarsestTick)
	}
	return changed
}

// Now returns the time that the kernel gives to files. It lags [time.Now] by up
// to one kernel tick.
func Now() time.Time {
	var now unix.Timespec
	if unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now) != nil {
		return time.Now().Add(-CoarsestTick)
	}
	return time.Unix(now.Unix())
}

// AwaitTick waits until [Now] is after t, and reports whether it is. It gives up
// when ctx ends or after timeout, since the clock may have been set back.
func AwaitTick(ctx context.Context, t time.Time, timeout time.Duration) bool {
	deadline := time.Now().Add(timeout)
	for !Now().After(t) {
		if ctx.Err() != nil || time.Now().After(deadline) {
			return false
		}
		time.Sleep(pollInterval)
	}
	return true
}

// A Checkpoint decides which stamps are certain to change when their files do.
// It is safe for concurrent use.
type Checkpoint struct {
	time   time.Time
	mapped func() map[uint64]bool
}

// NewCheckpoint returns a checkpoint for stamps that are taken after t, which is
// [Now] or earlier. An earlier time allows for a file server whose clock lags.
func NewCheckpoint(t time.Time) Checkpoint {
	return Checkpoint{time: t, mapped: sync.OnceValue(mappedInodes)}
}

// Trusts reports whether every later change to the file will change its stamp.
// Call it before reading the file.
func (c Checkpoint) Trusts(s Stamp) bool { return c.Settled(s) && !c.Mapped(s.Inode) }

// Settled reports whether the file's last write had finished, and the tick of
// its change time had ended, before the checkpoint. It makes no system call.
func (c Checkpoint) Settled(s Stamp) bool {
	writing := time.Duration(min(s.Size, longestWrite)) * slowestWrite
	return s.TickEnd().Add(writing).Before(c.time)
}

// Mapped reports whether a visible process has a writable shared mapping of a
// file with this inode. The first call reads the mappings of every process. A
// mapping that is made later changes the file's stamp with its first write.
func (c Checkpoint) Mapped(inode uint64) bool { return c.mapped()[inode] }

func mappedInodes() map[uint64]bool {
	inodes := map[uint64]bool{}
	processes, _ := os.ReadDir("/proc") // A partial list is still useful.
	for _, process := range processes {
		// This fails for a process that has ended or is not dumpable, and for other entries.
		mappings, _ := os.ReadFile("/proc/" + process.Name() + "/maps")
		for line := range bytes.Lines(mappings) {
			if !bytes.Contains(line, []byte("w-s ")) && !bytes.Contains(line, []byte("wxs ")) {
				continue
			}
			if fields := bytes.Fields(line); len(fields) > 4 {
				inode, _ := strconv.ParseUint(string(fields[4]), 10, 64) // A failure gives 0, which no file has.
				inodes[inode] = true
			}
		}
	}
	return inodes
}
