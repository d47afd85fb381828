package pack

import (
	"bytes"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// slowestWrite is the time for a byte. A write sets a file's times as it begins.
	slowestWrite = 20 * time.Nanosecond

	// coarsestTime is the step of a file system that keeps no fractions of a second.
	coarsestTime = 2 * time.Second
)

// A stamp changes when its file does, once the file is [quiet]. Unlike mtime,
// ctime can't be put back.
type stamp struct {
	inode        uint64
	size         int64
	mtime, ctime unix.Timespec
}

func stampOf(stat *unix.Stat_t) stamp {
	return stamp{inode: stat.Ino, size: stat.Size, mtime: stat.Mtim, ctime: stat.Ctim}
}

// lasts returns the time after which a change gives the file another ctime.
func (s stamp) lasts() time.Time {
	changed := time.Unix(s.ctime.Unix())
	if s.ctime.Nsec == 0 {
		return changed.Add(coarsestTime)
	}
	return changed
}

// fileClock returns the time that the kernel gives to files, which moves in ticks.
func fileClock() time.Time {
	var now unix.Timespec
	if unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now) != nil {
		return time.Now().Add(-coarsestTime)
	}
	return time.Unix(now.Unix())
}

// quiet knows the files that can't change, from some moment on, without a new stamp.
type quiet struct {
	since  time.Time
	mapped map[uint64]bool // inodes that a process writes to as memory
}

func newQuiet() quiet {
	q := quiet{since: fileClock(), mapped: map[uint64]bool{}}
	processes, _ := os.ReadDir("/proc") // a part of the list is still of use
	for _, process := range processes {
		mappings, _ := os.ReadFile("/proc/" + process.Name() + "/maps") // it has ended, or is the runner, or no process
		for line := range bytes.Lines(mappings) {
			if !bytes.Contains(line, []byte("w-s ")) && !bytes.Contains(line, []byte("wxs ")) {
				continue
			}
			if fields := bytes.Fields(line); len(fields) > 4 {
				inode, _ := strconv.ParseUint(string(fields[4]), 10, 64) // no file has inode 0
				q.mapped[inode] = true
			}
		}
	}
	return q
}

func (q quiet) covers(s stamp) bool {
	const longestWrite = 1 << 31 // bytes, in Linux
	writing := time.Duration(min(s.size, longestWrite)) * slowestWrite
	return s.lasts().Add(writing).Before(q.since) && !q.mapped[s.inode]
}
