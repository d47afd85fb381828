package pack

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

const (
	// heldLevels is how many levels keep a descriptor while a cursor is below
	// them. Deeper ones are found again through "..".
	heldLevels = 128

	handleFlags = unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC
	folderRead  = 0o500
	closed      = -1
)

// A cursor is a place in a tree of any depth, which may change meanwhile. It
// opens folders only when asked for one, and follows no link. A folder that
// its owner can't read is made readable while it is open.
type cursor struct {
	path []string // a root's path, and then names
	open []level  // for the first of those
}

type level struct {
	fd     int
	inode  uint64
	mode   uint32 // as it was found
	lifted bool
}

func (c *cursor) enter(name string) { c.path = append(c.path, name) }

func (c *cursor) leave() {
	if len(c.open) == len(c.path) {
		c.ascend()
	}
	c.path = c.path[:len(c.path)-1]
}

// folder returns a descriptor of the place, which is valid until the cursor moves.
func (c *cursor) folder() (int, error) {
	for len(c.open) < len(c.path) {
		if err := c.descend(); err != nil {
			return closed, err
		}
	}
	return c.open[len(c.open)-1].fd, nil
}

// release closes every folder, and keeps the place.
func (c *cursor) release() {
	for len(c.open) > 0 {
		c.ascend()
	}
}

func (c *cursor) descend() error {
	depth, parent := len(c.open), unix.AT_FDCWD
	if depth > 0 {
		parent = c.open[depth-1].fd
	}
	fd, stat, err := openHandle(parent, c.path[depth], unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	l := level{fd: fd, inode: stat.Ino, mode: stat.Mode & modeBits}
	if l.mode&folderRead != folderRead {
		l.lifted = chmod(fd, l.mode|folderRead) == nil // or else its use says what is wrong
	}
	if depth > heldLevels {
		unix.Close(parent)
		c.open[depth-1].fd = closed
	}
	c.open = append(c.open, l)
	return nil
}

func (c *cursor) ascend() {
	depth := len(c.open) - 1
	l := c.open[depth]
	c.open = c.open[:depth]
	defer unix.Close(l.fd)
	if l.lifted {
		defer putBack(l.fd, l.mode, folderRead)
	}
	if depth == 0 || c.open[depth-1].fd != closed {
		return
	}
	fd, stat, err := openHandle(l.fd, "..", unix.O_DIRECTORY)
	if err == nil && stat.Ino == c.open[depth-1].inode {
		c.open[depth-1].fd = fd
		return
	}
	if err == nil {
		unix.Close(fd)
	}
	c.open = c.open[:heldLevels] // it was moved, so the rest are found again by name
}

// explain adds to err the path of an entry of the place.
func (c *cursor) explain(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%.300q: %w", path.Join(append(slices.Clip(c.path), name)...), err)
}

// openHandle needs no permission on the entry itself.
func openHandle(folder int, name string, flags int) (fd int, stat unix.Stat_t, err error) {
	if fd, err = unix.Openat(folder, name, handleFlags|flags, 0); err != nil {
		return closed, stat, err
	}
	if err = unix.Fstat(fd, &stat); err != nil {
		unix.Close(fd)
	}
	return fd, stat, err
}

// handlePath names what a handle is of, for the calls that refuse a handle.
func handlePath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

func chmod(handle int, mode uint32) error { return unix.Chmod(handlePath(handle), mode) }

// putBack takes away the bits that were added to mode, unless the owner has set another.
func putBack(handle int, mode, added uint32) {
	var stat unix.Stat_t
	if unix.Fstat(handle, &stat) == nil && stat.Mode&modeBits == mode|added {
		_ = chmod(handle, mode) // it worked a moment ago
	}
}

// vanished reports whether err only says that an entry is no longer what it was.
func vanished(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) || errors.Is(err, unix.ENXIO)
}
