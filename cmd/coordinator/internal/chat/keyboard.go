package chat

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/charmbracelet/x/ansi"
	"github.com/charmbracelet/x/termios"
	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// keyPause is the silence after which an escape byte is the Esc key.
const keyPause = 50 * time.Millisecond

// A mode says which of the terminal driver's functions the program handles itself.
type mode struct {
	editing   bool // keys come one by one, and aren't echoed
	interrupt bool // Ctrl-C is a key, not a signal
}

// A keyboard reads keys from a terminal, until close puts the terminal back.
type keyboard struct {
	keys chan []key // closed if the terminal goes away

	fd     int
	saved  *term.State
	stop   chan struct{}
	reader sync.WaitGroup
}

func openKeyboard(in *os.File, m mode) (*keyboard, error) {
	k := &keyboard{keys: make(chan []key), fd: int(in.Fd()), stop: make(chan struct{})}
	var err error
	k.saved, err = term.GetState(k.fd)
	if err == nil {
		err = m.set(k.fd)
	}
	if err != nil {
		return nil, fmt.Errorf("set up the terminal: %w", err)
	}
	k.reader.Go(k.read)
	return k, nil
}

// set applies the mode to a terminal. Unlike raw mode it leaves output processing on, so that a
// line feed still starts a line.
func (m mode) set(fd int) error {
	now, err := termios.GetTermios(fd)
	if err != nil {
		return err
	}
	local := map[termios.L]bool{termios.ISIG: !m.interrupt}
	chars := map[termios.CC]uint8{}
	var input map[termios.I]bool
	if m.editing {
		local[termios.ICANON], local[termios.ECHO], local[termios.IEXTEN] = false, false, false
		input = map[termios.I]bool{termios.ICRNL: false}
	} else if m.interrupt {
		chars[termios.EOL] = ansi.ETX // Ctrl-C needs no Enter
	}
	return termios.SetTermios(fd, uint32(now.Ispeed), uint32(now.Ospeed), chars, input, nil, nil, local) //nolint:unconvert // wider on macOS
}

func (k *keyboard) close() error {
	close(k.stop)
	k.reader.Wait()
	if err := term.Restore(k.fd, k.saved); err != nil {
		return fmt.Errorf("restore the terminal: %w", err)
	}
	return nil
}

func (k *keyboard) read() {
	defer close(k.keys)
	var (
		d   decoder
		at  time.Time
		buf [4096]byte
	)
	for {
		// Bytes that are waiting already keep the older time: they may have
		// been typed at any moment since.
		ready := k.await(0)
		if !ready {
			ready = k.await(keyPause)
			at = time.Now()
		}
		var keys []key
		if !ready {
			keys = d.pause()
		} else if n, err := unix.Read(k.fd, buf[:]); n > 0 {
			keys = d.write(buf[:n])
		} else if err == nil && term.IsTerminal(k.fd) {
			keys = []key{{action: deleteOrLeave}} // Ctrl-D, as the driver reports it
		} else if !errors.Is(err, unix.EINTR) && !errors.Is(err, unix.EAGAIN) {
			return
		}
		if !k.send(keys, at) {
			return
		}
	}
}

// send delivers keys, and reports whether to keep reading.
func (k *keyboard) send(keys []key, at time.Time) bool {
	for i := range keys {
		keys[i].at = at
	}
	if len(keys) > 0 {
		select {
		case k.keys <- keys:
		case <-k.stop:
		}
	}
	select {
	case <-k.stop:
		return false
	default:
		return true
	}
}

// await reports whether a read would return at once. It uses select, because
// poll doesn't work on a terminal on macOS.
func (k *keyboard) await(limit time.Duration) bool {
	for {
		var set unix.FdSet
		set.Set(k.fd)
		timeout := unix.NsecToTimeval(limit.Nanoseconds())
		if n, err := unix.Select(k.fd+1, &set, nil, nil, &timeout); !errors.Is(err, unix.EINTR) {
			return n > 0 || err != nil
		}
	}
}
