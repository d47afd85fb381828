package tree

import (
	"encoding/binary"
	"errors"
	"hash/fnv"
	"time"

	"golang.org/x/sys/unix"
)

// settling outlasts the coarsest tick of a file system's clock. A file that
// changed more lately than this could change again and keep its times.
const settling = 2 * time.Second

// A Stamp stands for one state of a file. It includes the inode and its change
// time, which no program can put back.
type Stamp int64

const (
	// Unsure is the stamp of a file whose next change might not show.
	Unsure Stamp = 0
	absent Stamp = 2 // other stamps are odd
)

// Same reports whether the file has certainly not changed between two stamps.
func (s Stamp) Same(other Stamp) bool { return s == other && s != Unsure }

type stamper struct {
	root    int
	settled time.Time // a later change leaves a file Unsure
}

func (s stamper) stamp(path string) File {
	var st unix.Stat_t
	err := unix.Fstatat(s.root, path, &st, unix.AT_SYMLINK_NOFOLLOW)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.EACCES) {
		return File{Path: path, Stamp: absent}
	}
	if err != nil || st.Ctim.Nano() >= s.settled.UnixNano() {
		return File{Path: path, Size: st.Size, Stamp: Unsure}
	}
	state := make([]byte, 0, 32)
	for _, n := range [...]int64{int64(st.Ino), st.Size, st.Mtim.Nano(), st.Ctim.Nano()} {
		state = binary.LittleEndian.AppendUint64(state, uint64(n))
	}
	h := fnv.New64a()
	h.Write(state)
	return File{Path: path, Size: st.Size, Stamp: Stamp(h.Sum64()<<1 | 1)}
}
