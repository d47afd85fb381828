package kernel

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/berth/berth/bus"
)

const remedy = "choose an --image with python3 and ipykernel, or install ipykernel in the workspace's .venv"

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
		venv := filepath.Join(bus.WorkspaceDir, name)
		own := filepath.Join(venv, "bin", "python")
		if _, err := os.Lstat(own); err != nil {
			continue
		}
		in, err := k.start(ctx, interpreter{path: own, venv: venv})
		if err != nil && found && !errors.Is(err, errNoIPykernel) {
			// A virtualenv made on the host links to a Python that isn't here.
			in, _ = k.start(ctx, interpreter{path: python, borrowed: venv}) // the first error says more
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
		return nil, errors.New("the image has no python3: " + remedy)
	}
	in, err := k.start(ctx, interpreter{path: python})
	if errors.Is(err, errNoIPykernel) {
		return nil, fmt.Errorf("%w: %s", err, remedy)
	}
	return in, err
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
