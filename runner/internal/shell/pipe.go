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

// newPipe returns a pipe whose read end takes deadlines, and whose write end
// blocks as programs expect.
func newPipe() (r, w *os.File, err error) {
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_CLOEXEC); err != nil {
		return nil, nil, fmt.Errorf("make a pipe: %w", err)
	}
	_ = unix.SetNonblock(fds[0], true) // fails only for a bad descriptor
	return os.NewFile(uintptr(fds[0]), "output"), os.NewFile(uintptr(fds[1]), "output"), nil
}

// A collector copies a command's output from its pipe.
type collector struct {
	pipe *os.File
	done chan struct{}
}

// collect copies from pipe to out until it is stopped. Then it discards what
// background processes write, so that they neither block nor get SIGPIPE, and
// closes pipe when the last of them is gone.
func collect(pipe *os.File, out io.Writer) *collector {
	c := &collector{pipe: pipe, done: make(chan struct{})}
	go func() {
		defer pipe.Close()
		err := c.copy(out)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			close(c.done)
			return
		}
		_ = pipe.SetReadDeadline(time.Time{})
		_, _ = io.CopyN(out, pipe, c.unread()) // a busy machine may have left some
		close(c.done)
		_, _ = io.Copy(io.Discard, pipe)
	}()
	return c
}

// stop returns when nothing more will be written to out.
func (c *collector) stop() {
	_ = c.pipe.SetReadDeadline(time.Now().Add(linger)) // fails if the pipe has ended
	<-c.done
}

func (c *collector) copy(out io.Writer) error {
	buf := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buf)
	for total := 0; ; {
		n, err := c.pipe.Read(buf[:])
		if err != nil {
			return err
		}
		if _, err := out.Write(buf[:n]); err != nil {
			return err
		}
		if total < floodPipeSize && total+n >= floodPipeSize {
			c.control(func(fd int) { _, _ = unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, floodPipeSize) })
		}
		total += n
	}
}

// unread returns the number of bytes that wait in the pipe.
func (c *collector) unread() int64 {
	var n int
	c.control(func(fd int) { n, _ = unix.IoctlGetInt(fd, unix.TIOCINQ) })
	return int64(n)
}

func (c *collector) control(f func(fd int)) {
	if raw, err := c.pipe.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { f(int(fd)) })
	}
}
