package kernel

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/plain"
	"github.com/berth/berth/internal/protocol"
	"github.com/berth/berth/internal/size"
	"github.com/berth/berth/runner/internal/proc"
	"github.com/berth/berth/runner/internal/shell"
)

const (
	startTime = time.Minute

	// exitNoIPykernel is how launch.py says that there is no ipykernel to import.
	exitNoIPykernel = 78
)

//go:embed launch.py
var launcher []byte

var (
	errNoIPykernel = errors.New("has no ipykernel")
	errExited      = errors.New("it exited")
)

// An instance is one kernel process, and the ways to reach it.
type instance struct {
	dir     string // private: the launcher, the connection file and the sockets
	process *proc.Process
	client  *client
	cues    *os.File // tells launch.py when to go on
}

// start returns a kernel that answers, or leaves nothing behind.
func (k *Kernel) start(ctx context.Context, py interpreter) (*instance, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, startTime, fmt.Errorf("it gave no answer in %s", startTime))
	defer cancel()
	var said lastWords
	capture, w, err := shell.NewCapture(&said)
	if err != nil {
		return nil, err
	}
	in := &instance{client: newClient()}
	err = in.launch(k, py, w)
	w.Close()
	if err == nil {
		err = in.connect(ctx)
	}
	if err == nil {
		capture.Stop()
		return in, nil
	}

	exited := in.process != nil && in.exited()
	in.close()
	capture.Stop()
	if exited && in.process.ExitCode() == exitNoIPykernel {
		return nil, fmt.Errorf("%s %w", py.path, errNoIPykernel)
	}
	return nil, fmt.Errorf("the kernel did not start: %w%s", err, said)
}

func (in *instance) launch(k *Kernel, py interpreter, out *os.File) (err error) {
	if in.dir, err = os.MkdirTemp("/tmp", ".kernel-"); err != nil {
		return err
	}
	script, connection := filepath.Join(in.dir, "launch.py"), filepath.Join(in.dir, "connection.json")
	if err := errors.Join(os.WriteFile(script, launcher, 0o600), in.client.describe(connection)); err != nil {
		return err
	}
	env, err := k.shell.Environ(nil)
	if err != nil {
		return err
	}
	stdin, err := os.Open(os.DevNull)
	if err != nil {
		return err
	}
	defer stdin.Close()
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("make a socket pair: %w", err)
	}
	in.cues = os.NewFile(uintptr(pair[0]), "cues")
	theirs := os.NewFile(uintptr(pair[1]), "cues")
	defer theirs.Close()

	in.process, err = k.procs.Start(proc.Spec{
		Path:  py.path,
		Args:  []string{py.path, script, connection, py.borrowed},
		Env:   py.environ(env),
		Dir:   protocol.WorkspaceDir,
		Files: []*os.File{stdin, out, out, theirs},

		Unstoppable: true,
	})
	return err
}

// connect waits for the kernel to answer, or to exit.
func (in *instance) connect(ctx context.Context) error {
	err := in.client.connect(ctx, in.process.Done())
	if err != nil && ctx.Err() == nil && in.awaitExit() {
		return fmt.Errorf("%w with code %d", errExited, in.process.ExitCode())
	}
	return err
}

// cue lets the kernel go on from the message with the given id. The cue for a
// request comes with the pipe for its output.
func (in *instance) cue(id string, pipe *os.File) error {
	var rights []byte
	if pipe != nil {
		rights = unix.UnixRights(int(pipe.Fd()))
	}
	return unix.Sendmsg(int(in.cues.Fd()), []byte(id), rights, nil, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
}

func (in *instance) exited() bool {
	select {
	case <-in.process.Done():
		return true
	default:
		return false
	}
}

// awaitExit reports whether a broken connection is explained by the process
// ending, which shows a little later.
func (in *instance) awaitExit() bool {
	select {
	case <-in.process.Done():
		return true
	case <-time.After(time.Second):
		return false
	}
}

// close kills the kernel's tree, and releases as much as was set up.
func (in *instance) close() {
	if in.process != nil {
		in.process.Kill()
	}
	in.client.close()
	in.cues.Close()
	_ = os.RemoveAll(in.dir) // only a few small files are at stake
}

// lastWords keeps the end of what a starting kernel prints.
type lastWords []byte

func (w *lastWords) Write(p []byte) (int, error) {
	*w = append(*w, p...)
	*w = (*w)[max(0, len(*w)-2*size.KiB):]
	return len(p), nil
}

// String returns the words as the end of an error message.
func (w lastWords) String() string {
	return strings.TrimRight("\n"+plain.Text(string(w)), "\n")
}
