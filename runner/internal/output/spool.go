// Package output owns the bounds on what jobs print: a [Spool] keeps a head and
// a tail and spills the whole to an artifact, and [Live] paces what is streamed.
package output

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"syscall"

	"github.com/berth/berth/internal/size"
)

// A Spool takes any amount of output in fixed memory. What fits is only held in
// memory. Past that, it holds the first and the last half, and everything goes
// to the artifact. It is not safe for concurrent use.
type Spool struct {
	half  int
	buf   []byte // the head, then the tail as a ring
	next  int    // the oldest byte of the ring
	total int64

	path     string
	maxSize  int64
	spilling bool
	file     *os.File
	stored   int64
	fileErr  error
}

// NewSpool returns a spool that holds memory bytes, and stores up to maxSize in
// the artifact at path.
func NewSpool(memory int, path string, maxSize int64) *Spool {
	return &Spool{half: memory / 2, path: path, maxSize: maxSize}
}

// Write never fails: trouble with the artifact is told in the notice.
func (s *Spool) Write(p []byte) (int, error) {
	n := len(p)
	room := 2*s.half - len(s.buf)
	if n > room {
		s.spill()
	}
	s.store(p)
	s.total += int64(n)

	fits := min(n, room)
	if len(s.buf)+fits > 256*size.KiB {
		s.buf = slices.Grow(s.buf, room) // once, rather than leave a trail of copies
	}
	s.buf = append(s.buf, p[:fits]...)
	for p = p[max(fits, n-s.half):]; len(p) > 0; {
		copied := copy(s.buf[s.half+s.next:], p)
		s.next = (s.next + copied) % s.half
		p = p[copied:]
	}
	return n, nil
}

// spill starts the artifact with what is in memory, unless it has been started.
func (s *Spool) spill() {
	if s.spilling {
		return
	}
	s.spilling = true
	// A command may have put a FIFO at the path, and opening it must not block.
	s.file, s.fileErr = os.OpenFile(s.path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC|syscall.O_NONBLOCK, 0o644)
	s.store(s.buf)
}

func (s *Spool) store(p []byte) {
	if !s.spilling || s.fileErr != nil || s.stored >= s.maxSize {
		return
	}
	var n int
	n, s.fileErr = s.file.Write(p[:min(int64(len(p)), s.maxSize-s.stored)])
	s.stored += int64(n)
}

// settle closes the artifact, and puts the ring in order.
func (s *Spool) settle() {
	if s.file != nil {
		if err := s.file.Close(); s.fileErr == nil {
			s.fileErr = err
		}
	}
	if s.next > 0 {
		ring := s.buf[s.half:]
		slices.Reverse(ring[:s.next])
		slices.Reverse(ring[s.next:])
		slices.Reverse(ring)
	}
}

func (s *Spool) overflowed() bool { return s.total > int64(len(s.buf)) }

// artifact returns the artifact's path, or "" if there is none.
func (s *Spool) artifact() string {
	if s.file == nil {
		return ""
	}
	return s.path
}

// whereabouts says where the output was stored, and how much of it.
func (s *Spool) whereabouts() string {
	cause := s.fileErr
	if pathErr, ok := errors.AsType[*fs.PathError](cause); ok {
		cause = pathErr.Err
	}
	switch {
	case s.file == nil:
		return fmt.Sprintf("The artifact %s is incomplete: it could not be created (%v).", s.path, cause)
	case cause != nil:
		return fmt.Sprintf("The artifact %s is incomplete: writing stopped after %s (%v).", s.path, size.Format(s.stored), cause)
	case s.stored < s.total:
		return fmt.Sprintf("The artifact %s is incomplete: it has the first %s (--artifact-limit).", s.path, size.Format(s.stored))
	}
	return fmt.Sprintf("All of it is in %s.", s.path)
}
