package hosted

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/creack/pty"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/internal/expect"
	"github.com/berth/berth/internal/testbed"
)

// A cliUser has a working directory, a data directory and an environment with
// none of the developer's own settings.
type cliUser struct {
	t          *testing.T
	dir, stdin string
	env        []string
}

func cliNewUser(t *testing.T, files map[string]string, env ...string) *cliUser {
	t.Helper()
	return &cliUser{t: t, dir: testbed.Workspace(t, files), env: append(append(testbed.Environ(), "XDG_DATA_HOME="+t.TempDir(), "XDG_CONFIG_HOME="+t.TempDir()), env...)}
}

// A cliOutput can be read while a process writes it.
type cliOutput struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (o *cliOutput) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buf.Write(p)
}

func (o *cliOutput) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buf.String()
}

type cliProcess struct {
	*exec.Cmd
	t              *testing.T
	stdout, stderr cliOutput
	keyboard       *os.File // of one on a terminal, whose screen is stdout
}

func (u *cliUser) command(args ...string) *cliProcess {
	p := &cliProcess{Cmd: exec.CommandContext(u.t.Context(), testbed.Coordinator(u.t), args...), t: u.t}
	p.Dir, p.Env, p.Stdin, p.Stdout, p.Stderr = u.dir, u.env, strings.NewReader(u.stdin), &p.stdout, &p.stderr
	return p
}

func (u *cliUser) start(args ...string) *cliProcess {
	u.t.Helper()
	p := u.command(args...)
	must(u.t, p.Start())
	return p
}

func (u *cliUser) onTerminal(args ...string) *cliProcess {
	u.t.Helper()
	p := u.command(args...)
	p.Env, p.Stdin, p.Stdout, p.Stderr = append(p.Env, "TERM=dumb"), nil, nil, nil
	var err error
	p.keyboard, err = pty.StartWithAttrs(p.Cmd, &pty.Winsize{Rows: 30, Cols: 100}, &syscall.SysProcAttr{Setsid: true, Setctty: true})
	must(u.t, err)
	var reading sync.WaitGroup
	reading.Go(func() { _, _ = p.keyboard.WriteTo(&p.stdout) }) // a terminal ends with an error
	u.t.Cleanup(func() {
		reading.Wait()
		p.keyboard.Close()
		if u.t.Failed() {
			u.t.Logf("the terminal:\n%s", &p.stdout)
		}
	})
	return p
}

func (u *cliUser) run(status int, args ...string) *cliProcess {
	u.t.Helper()
	return u.start(args...).exits(status)
}

// out returns what a command line that succeeds prints.
func (u *cliUser) out(line string) string {
	u.t.Helper()
	return strings.TrimSpace(u.run(0, strings.Fields(line)...).stdout.String())
}

// refused expects status 2, and an error that has each part.
func (u *cliUser) refused(line string, parts ...string) {
	u.t.Helper()
	p := u.run(2, strings.Fields(line)...)
	contains(u.t, p.stderr.String(), parts...)
	if p.stdout.String() != "" {
		u.t.Errorf("%s printed %q", line, &p.stdout)
	}
}

// file returns a file of the user's directory, or "" if there is none.
func (u *cliUser) file(name string) string {
	data, _ := os.ReadFile(filepath.Join(u.dir, name))
	return string(data)
}

func (p *cliProcess) exits(status int) *cliProcess {
	p.t.Helper()
	if err := p.Wait(); p.ProcessState.ExitCode() != status {
		p.t.Fatalf("%q: %v, want status %d\nstdout: %s\nstderr: %s", p.Args[1:], err, status, &p.stdout, &p.stderr)
	}
	return p
}

func (p *cliProcess) shows(text string) {
	p.t.Helper()
	testbed.Eventually(p.t, "the output has "+text, func() bool { return strings.Contains(p.stdout.String()+p.stderr.String(), text) })
}

// answers waits for a question, and types keys.
func (p *cliProcess) answers(question, keys string) {
	p.t.Helper()
	p.shows(question)
	_, err := p.keyboard.WriteString(keys)
	must(p.t, err)
}

// cliEvents returns the events of one kind, from output that must be all events.
func cliEvents[E coordinator.Event](p *cliProcess) []E {
	p.t.Helper()
	var events []E
	for line := range strings.Lines(p.stdout.String()) {
		event, err := coordinator.UnmarshalEvent([]byte(line))
		must(p.t, err)
		if e, ok := event.(E); ok {
			events = append(events, e)
		}
	}
	return events
}

// cliJSON returns the objects that a command line prints with --json.
func cliJSON[T any](u *cliUser, line string) []T {
	u.t.Helper()
	var values []T
	for text := range strings.Lines(u.out(line + " --json")) {
		var value T
		must(u.t, json.Unmarshal([]byte(text), &value))
		values = append(values, value)
	}
	return values
}

var (
	contains = expect.Contains
	must     = expect.NoError
)
