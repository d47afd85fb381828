package pack

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/size"
)

// maxCache is enough for about 60 GB of files.
const maxCache = 16 * size.MiB

// A cache has the content chunks of groups, by the key of their files' stamps.
// It only saves reading, so one that can't be loaded or saved is no error.
type cache map[key][]Hash

type key [16]byte

// stamps are those of a group's files, in order.
type stamps []byte

func (s *stamps) add(file stamp) {
	for _, n := range [...]int64{int64(file.inode), file.size, file.mtime.Sec, file.mtime.Nsec, file.ctime.Sec, file.ctime.Nsec} {
		*s = binary.AppendVarint(*s, n)
	}
}

func (s stamps) key() key {
	sum := sha256.Sum256(s)
	return key(sum[:])
}

func (c cache) equal(other cache) bool { return maps.EqualFunc(c, other, slices.Equal) }

// save writes the checksum of the rest, the format, and each key with its hashes.
func (c cache) save(path string) {
	data := []byte{format}
	for key, chunks := range c {
		data = binary.AppendUvarint(append(data, key[:]...), uint64(len(chunks)))
		for _, hash := range chunks {
			data = append(data, hash[:]...)
		}
	}
	sum := sha256.Sum256(data)
	_ = os.RemoveAll(path)
	if f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600); err == nil {
		_, _ = f.Write(append(sum[:], data...)) // a part fails its checksum
		f.Close()
	}
}

func loadCache(path string) cache {
	data, err := readRegular(path)
	if err != nil || len(data) <= sha256.Size {
		return nil
	}
	s := scanner{rest: data[sha256.Size:]}
	if sum := sha256.Sum256(s.rest); !bytes.HasPrefix(data, sum[:]) || s.kind() != format {
		return nil
	}
	c := cache{}
	for len(s.rest) > 0 {
		name := s.bytes(uint64(len(key{})))
		hashes := s.bytes(s.number() * sha256.Size)
		if s.failed {
			return nil
		}
		for hash := range slices.Chunk(hashes, sha256.Size) {
			c[key(name)] = append(c[key(name)], Hash(hash))
		}
	}
	return c
}

// readRegular can't be held up by what a command has put in the file's place.
func readRegular(path string) ([]byte, error) {
	f, err := os.OpenFile(path, readFlags|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, errors.Join(err, unix.EINVAL)
	}
	return io.ReadAll(io.LimitReader(f, maxCache))
}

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
