package kernel

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/berth/berth/internal/protocol"
	"github.com/berth/berth/internal/sandboxenv"
)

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
