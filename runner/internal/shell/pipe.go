package shell

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/size"
)

// linger is how long output is still taken after the shell has exited, when
// something else holds the pipe. It lets `cmd > >(tee log)` finish.
const linger = 20 * time.Millisecond

const (
	// floodPipeSize lets a command that prints a lot block less often.
	floodPipeSize = size.MiB
	bufferSize    = 64 * size.KiB
)

var buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

// A Capture copies what processes write to a pipe. It is not safe for
// concurrent use.
type Capture struct {
	pipe *os.File
	out  io.Writer
	open chan bool // once the copying halts: whether the pipe still has writers
}

// NewCapture starts copying to out. It returns the pipe's write end, which
// blocks as programs expect, and which the caller closes.
func NewCapture(out io.Writer) (*Capture, *os.File, error) {
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_CLOEXEC); err != nil {
		return nil, nil, fmt.Errorf("make a pipe: %w", err)
	}
	_ = unix.SetNonblock(fds[0], true) // fails only for a bad descriptor
	c := &Capture{pipe: os.NewFile(uintptr(fds[0]), "output"), out: out, open: make(chan bool, 1)}
	go c.collect()
	return c, os.NewFile(uintptr(fds[1]), "output"), nil
}

// Interject calls f, which may write to out, after all that is in the pipe has
// been copied and before any more is.
func (c *Capture) Interject(f func()) {
	c.halt(0)
	f()
	go c.collect()
}

// Stop returns when nothing more will be written to out. What background
// processes write from then on is discarded, so that they neither block nor get
// SIGPIPE, and the pipe is closed when the last of them is gone.
func (c *Capture) Stop() {
	if open := c.halt(linger); !open {
		c.pipe.Close()
		return
	}
	go func() {
		defer c.pipe.Close()
		_, _ = io.Copy(io.Discard, c.pipe)
	}()
}

func (c *Capture) halt(after time.Duration) (open bool) {
	_ = c.pipe.SetReadDeadline(time.Now().Add(after)) // every pipe takes deadlines
	open = <-c.open
	_ = c.pipe.SetReadDeadline(time.Time{})
	if open {
		_, _ = io.CopyN(c.out, c.pipe, c.unread()) // a busy machine may have left some
	}
	return open
}

func (c *Capture) collect() { c.open <- errors.Is(c.copy(), os.ErrDeadlineExceeded) }

func (c *Capture) copy() error {
	buf := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buf)
	for total := 0; ; {
		n, err := c.pipe.Read(buf[:])
		if err != nil {
			return err
		}
		if _, err := c.out.Write(buf[:n]); err != nil {
			return err
		}
		if total < floodPipeSize && total+n >= floodPipeSize {
			c.control(func(fd int) { _, _ = unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, floodPipeSize) })
		}
		total += n
	}
}

// unread returns the number of bytes that wait in the pipe.
func (c *Capture) unread() int64 {
	var n int
	c.control(func(fd int) { n, _ = unix.IoctlGetInt(fd, unix.TIOCINQ) })
	return int64(n)
}

func (c *Capture) control(f func(fd int)) {
	if raw, err := c.pipe.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { f(int(fd)) })
	}
}
