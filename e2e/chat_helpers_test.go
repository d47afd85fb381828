package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/charmbracelet/x/ansi"
	"github.com/charmbracelet/x/vt"
	"github.com/creack/pty"
	"golang.org/x/term"

	"github.com/berth/berth/internal/fakemodel"
	"github.com/berth/berth/internal/testbed"
)

const (
	chatCtrlC, chatCtrlD, chatCtrlU = "\x03", "\x04", "\x15"
	chatEsc, chatUp                 = "\x1b", "\x1b[A"

	chatQuestion = "Allow bash? y or n, then Enter"
)

var chatLineEnds = regexp.MustCompile(" +\n")

// A chatTerminal is the coordinator on a real pty, with an emulator as the screen.
type chatTerminal struct {
	*cliProcess
	master, tty *os.File
	modes       *term.State // before the coordinator started
	drained     chan struct{}

	mu     sync.Mutex
	screen *vt.Emulator
	raw    strings.Builder
}

// chatOpen starts the coordinator, with typeAhead waiting in its terminal.
func chatOpen(u *cliUser, termName, typeAhead string, args ...string) *chatTerminal {
	t := u.t
	t.Helper()
	master, tty, err := pty.Open()
	cliMust(t, err)
	cliMust(t, pty.Setsize(tty, &pty.Winsize{Rows: 30, Cols: 100}))
	c := &chatTerminal{cliProcess: u.command(args...), master: master, tty: tty, drained: make(chan struct{}), screen: vt.NewEmulator(100, 30)}
	c.modes, err = term.GetState(int(master.Fd()))
	cliMust(t, err)
	go func() {
		defer close(c.drained)
		_, _ = master.WriteTo(c) // a terminal ends with an error
	}()
	t.Cleanup(func() {
		_ = c.Wait() // the test's context has ended it
		tty.Close()
		<-c.drained
		master.Close()
		if t.Failed() {
			t.Logf("the terminal:\n%s", c.text())
		}
	})
	c.press(typeAhead)
	c.Env = append(slices.Clone(c.Env), "TERM="+termName)
	c.Stdin, c.Stdout, c.Stderr = tty, tty, tty
	c.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	c.Cancel = func() error { return c.Process.Signal(syscall.SIGTERM) }
	c.start()
	return c
}

func chatStart(u *cliUser, args ...string) *chatTerminal {
	u.t.Helper()
	c := chatOpen(u, "xterm-256color", "", append([]string{"run"}, args...)...)
	c.idle()
	return c
}

func (c *chatTerminal) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.raw.Write(p)
	return c.screen.Write(p)
}

// text returns the scrollback and the screen.
func (c *chatTerminal) text() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	var b strings.Builder
	for _, line := range c.screen.Scrollback().Lines() {
		b.WriteString(line.String() + "\n")
	}
	return strings.TrimRight(chatLineEnds.ReplaceAllString(b.String()+c.screen.String(), "\n"), " \n")
}

func (c *chatTerminal) press(keys string) {
	c.t.Helper()
	_, err := c.master.WriteString(keys)
	cliMust(c.t, err)
}

// shows waits for the parts, in their order.
func (c *chatTerminal) shows(parts ...string) {
	c.t.Helper()
	testbed.Eventually(c.t, "the terminal shows "+strings.Join(parts, " and "), func() bool {
		text, found := c.text(), true
		for i := 0; i < len(parts) && found; i++ {
			_, text, found = strings.Cut(text, parts[i])
		}
		return found
	})
}

func (c *chatTerminal) idle() {
	c.t.Helper()
	testbed.Eventually(c.t, "the chat waits for a task", func() bool { return strings.HasSuffix(c.text(), "\n>") })
}

// ends expects the status, and the terminal as it was.
func (c *chatTerminal) ends(status int) {
	c.t.Helper()
	c.exits(status)
	modes, err := term.GetState(int(c.master.Fd()))
	cliMust(c.t, err)
	c.tty.Close()
	<-c.drained
	raw := c.raw.String()
	pasting := strings.LastIndex(raw, ansi.SetModeBracketedPaste) > strings.LastIndex(raw, ansi.ResetModeBracketedPaste)
	if *modes != *c.modes || c.screen.CursorHidden() || pasting {
		c.t.Errorf("modes went from %v to %v, cursor hidden: %t, bracketed paste: %t", c.modes, modes, c.screen.CursorHidden(), pasting)
	}
}

func chatDone(summary string) fakemodel.Turn {
	return fakemodel.Script(`await taskComplete("` + summary + `")`)
}

// chatHeld returns a turn that waits until it is let go.
func chatHeld(turn fakemodel.Turn) (held fakemodel.Turn, letGo func()) {
	gate := make(chan struct{})
	return func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-gate:
			turn(w, r)
		case <-r.Context().Done():
		}
	}, func() { close(gate) }
}

func chatAsked(t *testing.T, server *fakemodel.Server, n int) {
	t.Helper()
	testbed.Eventually(t, "the model is asked", func() bool { return len(server.Requests()) >= n })
}

// chatHeard expects the user's messages in the last request.
func chatHeard(t *testing.T, server *fakemodel.Server, want ...string) {
	t.Helper()
	requests := server.Requests()
	var got []string
	for _, m := range requests[len(requests)-1].Messages {
		if m.Role == "user" {
			got = append(got, m.Content)
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("the model heard %q, want %q", got, want)
	}
}

func chatFiles(u *cliUser, want ...string) {
	u.t.Helper()
	got, err := filepath.Glob(filepath.Join(u.dir, "*.made"))
	cliMust(u.t, err)
	for i := range got {
		got[i] = filepath.Base(got[i])
	}
	if !slices.Equal(got, want) {
		u.t.Errorf("the calls made %q, want %q", got, want)
	}
}
