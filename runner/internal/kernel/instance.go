package kernel

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/plain"
	"github.com/berth/berth/internal/protocol"
	"github.com/berth/berth/internal/sandboxenv"
	"github.com/berth/berth/internal/size"
	"github.com/berth/berth/runner/internal/proc"
	"github.com/berth/berth/runner/internal/shell"
)

const (
	startTimeout = time.Minute

	// exitNoIPykernel is how launch.py says that there is no ipykernel to import.
	exitNoIPykernel = 78
)

//go:embed launch.py
var launcher []byte

var (
	errNoIPykernel = errors.New("has no ipykernel")
	errExited      = errors.New("it exited")
)

// An instance is one kernel process and the connections to it.
type instance struct {
	dir     string // private: the launcher, the connection file and the sockets
	process *proc.Process
	client  *client
	acks    *os.File // carries acknowledgements to launch.py
}

// start returns a kernel that responds. On failure it leaves no process or file
// behind.
func (k *Kernel) start(ctx context.Context, py interpreter) (*instance, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, startTimeout, fmt.Errorf("it gave no answer in %s", startTimeout))
	defer cancel()
	var tail outputTail
	capture, w, err := shell.NewCapture(&tail)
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
	return nil, fmt.Errorf("the kernel did not start: %w%s", err, tail)
}

func (in *instance) launch(k *Kernel, py interpreter, out *os.File) (err error) {
	in.dir, err = os.MkdirTemp("/tmp", ".kernel-")
	if err != nil {
		return err
	}
	script, connection := filepath.Join(in.dir, "launch.py"), filepath.Join(in.dir, "connection.json")
	if err := errors.Join(os.WriteFile(script, launcher, 0o600), in.client.writeConnectionFile(connection)); err != nil {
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
	in.acks = os.NewFile(uintptr(pair[0]), "acks")
	theirs := os.NewFile(uintptr(pair[1]), "acks")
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

// ack lets the kernel continue after the message with the given id. The
// acknowledgement of a request carries the pipe for the cell's output.
func (in *instance) ack(id string, pipe *os.File) error {
	var rights []byte
	if pipe != nil {
		rights = unix.UnixRights(int(pipe.Fd()))
	}
	return unix.Sendmsg(int(in.acks.Fd()), []byte(id), rights, nil, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
}

func (in *instance) exited() bool {
	select {
	case <-in.process.Done():
		return true
	default:
		return false
	}
}

// awaitExit waits briefly for the process to exit, and reports whether it did. An
// exit is seen slightly later than the broken connection that it causes.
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
	in.acks.Close()
	_ = os.RemoveAll(in.dir) // a failure leaves only a few small files
}

// outputTail keeps the end of what a starting kernel prints.
type outputTail []byte

func (w *outputTail) Write(p []byte) (int, error) {
	*w = append(*w, p...)
	*w = (*w)[max(0, len(*w)-2*size.KiB):]
	return len(p), nil
}

// String returns the output in a form to append to an error message.
func (w outputTail) String() string {
	return strings.TrimRight("\n"+plain.Text(string(w)), "\n")
}

var (
	virtualenvs = []string{".venv", "venv"}

	// The variables that a kernel gets, in any letter case. The rest may be secrets.
	allowedNames = []string{
		"PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM", "TMPDIR", "TZ", "LANG", "LANGUAGE",
		"PAGER", "EDITOR", "GIT_PAGER", "GIT_EDITOR", "GIT_TERMINAL_PROMPT", "GIT_OPTIONAL_LOCKS",
		"HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY",
		"SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT",
		"CARGO_HTTP_CAINFO", "NODE_EXTRA_CA_CERTS", "PIP_BREAK_SYSTEM_PACKAGES",
		"LD_LIBRARY_PATH", "VIRTUAL_ENV", "CONDA_PREFIX", "MPLBACKEND", "MPLCONFIGDIR",
		"OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS",
		"PYENV_ROOT", "PYENV_VERSION", "ASDF_DATA_DIR", "MISE_DATA_DIR", "MISE_TRUSTED_CONFIG_PATHS",
		"GOPATH", "GOMODCACHE", "GOCACHE", "GOTOOLCHAIN", "CARGO_HOME", "RUSTUP_HOME", "GEM_HOME", "GEM_PATH", "BUNDLE_APP_CONFIG",
		"NPM_CONFIG_CACHE", "NPM_CONFIG_PREFIX", "PNPM_CONFIG_STORE_DIR", "YARN_GLOBAL_FOLDER", "GRADLE_USER_HOME", "JAVA_HOME",
		"YARN_HTTP_PROXY", "YARN_HTTPS_PROXY", "NODE_USE_ENV_PROXY",
	}
	allowedPrefixes = []string{"LC_", "XDG_", "PYTHON"}
	secretWords     = []string{"TOKEN", "SECRET", "PASSWORD", "KEY", "CREDENTIAL"}
)

// An interpreter is one way to run a kernel.
type interpreter struct {
	path     string
	venv     string // the virtualenv that path belongs to, if any
	borrowed string // a virtualenv whose packages path uses in place of its own
}

// startBest starts a kernel in the first virtualenv that can run one, or else
// with the image's Python.
func (k *Kernel) startBest(ctx context.Context, note func(string)) (*instance, error) {
	python, found := k.shell.LookPath("python3")
	for _, name := range virtualenvs {
		venv := filepath.Join(protocol.WorkspaceDir, name)
		own := filepath.Join(venv, "bin", "python")
		if _, err := os.Lstat(own); err != nil {
			continue
		}
		in, err := k.start(ctx, interpreter{path: own, venv: venv})
		if err != nil && found && !errors.Is(err, errNoIPykernel) {
			// A virtualenv made on the host links to a Python that isn't here.
			// The first error is the more useful one.
			in, _ = k.start(ctx, interpreter{path: python, borrowed: venv})
		}
		switch {
		case in != nil:
			return in, nil
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		}
		note(fmt.Sprintf("The Python kernel doesn't use %s: %v.", name, err))
	}
	if !found {
		return nil, errors.New("the sandbox has no python3: " + remedy("python3"))
	}
	in, err := k.start(ctx, interpreter{path: python})
	if errors.Is(err, errNoIPykernel) {
		return nil, fmt.Errorf("%w: %s", err, remedy(python))
	}
	return in, err
}

// remedy says how to get a kernel, given the Python that was tried.
func remedy(python string) string {
	if os.Getenv(sandboxenv.Toolchain) != sandboxenv.HostToolchain {
		return "choose an --image with python3 and ipykernel, or install ipykernel in the workspace's .venv"
	}
	install := python + " -m pip install ipykernel"
	if filepath.Dir(python) == "/usr/bin" {
		install = "apt install python3-ipykernel" // The system's Python refuses pip.
	}
	return fmt.Sprintf("the user can run `%s` on their machine, install ipykernel in the workspace's .venv, or pass --toolchain image; "+
		"until then, run Python with bash", install)
}

// environ returns the part of the commands' environment that a kernel gets,
// with the virtualenv activated.
func (py interpreter) environ(all []string) []string {
	var env []string
	for _, entry := range all {
		switch name, value, _ := strings.Cut(entry, "="); {
		case py.venv != "" && name == "PATH":
			env = append(env, "PATH="+filepath.Dir(py.path)+":"+value, "VIRTUAL_ENV="+py.venv)
		case py.venv != "" && (name == "VIRTUAL_ENV" || name == "PYTHONHOME"):
		case allowed(strings.ToUpper(name)):
			env = append(env, entry)
		}
	}
	return env
}

func allowed(name string) bool {
	return slices.Contains(allowedNames, name) ||
		slices.ContainsFunc(allowedPrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) }) &&
			!slices.ContainsFunc(secretWords, func(word string) bool { return strings.Contains(name, word) })
}
