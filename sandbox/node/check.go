package node

import (
	"cmp"
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/version"
	"github.com/berth/berth/sandbox"
	"github.com/berth/berth/sandbox/internal/docker"
	"github.com/berth/berth/sandbox/internal/driver/dockerdriver"
)

// CheckDocker returns nil if Docker answers, or an error that says what to do.
func CheckDocker(ctx context.Context) error {
	client, err := docker.Connect(ctx)
	if err != nil {
		return err
	}
	return client.Close()
}

// CheckImage returns nil if Docker has an image, or an error that says how to
// get it. It never builds or pulls one. An empty name means [sandbox.DefaultImage].
func CheckImage(ctx context.Context, image string) error {
	image = cmp.Or(image, sandbox.DefaultImage)
	client, err := docker.Connect(ctx)
	if err != nil {
		return err
	}
	defer client.Close()
	switch found, err := client.HasImage(ctx, image); {
	case err != nil || found:
		return err
	case dockerdriver.IsDefaultImage(image):
		return fmt.Errorf("%s is not built yet: run `coordinator image build`, or let the first task build it", image)
	}
	return fault.Invalid.Errorf("there is no image %q in Docker yet: let the first task pull it, run `docker pull %[1]s`, or build it with `coordinator image build --image %[1]s`", image)
}

const (
	runnerName   = "runner"
	runnerAdvice = "install it with the coordinator (`make install` or `go install ./cmd/...`), or set BERTH_RUNNER"
)

var errUnmarked = errors.New("it is some other program")

// FindRunner returns the absolute path of the runner that a node would mount, given
// [Options.Runner], or an error that says what to do. That runner can start in any
// image. FindRunner runs none of the programs that it considers.
func FindRunner(given string) (string, error) {
	given = cmp.Or(given, os.Getenv("BERTH_RUNNER"))
	if given == "" {
		return searchRunner()
	}
	path, err := filepath.Abs(given)
	if err == nil {
		err = inspectRunner(path)
	}
	// One that is named may be the user's own build, which has no mark.
	if err != nil && !errors.Is(err, errUnmarked) {
		return "", fmt.Errorf("can't use %s as Berth's runner, as %w: build it with `make`, or correct --runner or BERTH_RUNNER", given, err)
	}
	return path, nil
}

// searchRunner returns the first runner that fits. The name is a common one, so
// it passes over what doesn't, and says why only if nothing is left.
func searchRunner() (string, error) {
	errs := []error{errors.New("can't find Berth's runner beside this program or on PATH: " + runnerAdvice)}
	for _, dir := range runnerDirs() {
		path := filepath.Join(dir, runnerName)
		if info, err := os.Stat(path); err != nil || info.IsDir() {
			continue
		}
		err := inspectRunner(path)
		if err == nil {
			return path, nil
		}
		errs = append(errs, fmt.Errorf("passed over %s, as %w", path, err))
	}
	return "", errors.Join(errs...)
}

// runnerDirs returns the folder that this program really is in, then those of
// PATH. It leaves out relative ones, which may lead into a repository.
func runnerDirs() []string {
	self, _ := os.Executable() // Without /proc it is empty, and so relative.
	var dirs []string
	for _, dir := range append([]string{filepath.Dir(self)}, filepath.SplitList(os.Getenv("PATH"))...) {
		dir = filepath.Clean(dir)
		if filepath.IsAbs(dir) && !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// inspectRunner says why a file can't serve as this build's runner, if so.
func inspectRunner(path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return fmt.Errorf("it can't be read (%w)", errors.Unwrap(err))
	}
	if !info.Mode().IsRegular() {
		return errors.New("it is not a file")
	}
	f, err := elf.Open(path)
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("it can't be read (%w)", failed.Err)
	} else if err != nil {
		return errors.New("it is not a Linux program")
	}
	defer f.Close()
	if slices.ContainsFunc(f.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		return errors.New("it is not statically linked")
	}
	if info.Mode()&0o111 == 0 {
		return errors.New("it is not executable")
	}
	mark := f.Section(version.ProtocolSection)
	if mark == nil {
		return errUnmarked
	}
	text, err := io.ReadAll(io.LimitReader(mark.Open(), 16))
	if err != nil {
		return fmt.Errorf("it is damaged (%w)", err)
	}
	if protocol := strings.TrimRight(string(text), "\x00"); protocol != version.Protocol {
		return fmt.Errorf("it is from another version of Berth (it speaks protocol %q, and this program %q)", protocol, version.Protocol)
	}
	return nil
}

// checkRunnerMode refuses a runner that a sandbox's user may not start, as one
// that `go install` has made under a strict umask. A sandbox has no capabilities,
// so this holds for root too.
func checkRunnerMode(path string, u user) error {
	info, err := os.Stat(path)
	if err != nil {
		return fmt.Errorf("find Berth's runner again: %w", err)
	}
	mode := info.Mode().Perm()
	if stat := info.Sys().(*syscall.Stat_t); int(stat.Uid) == u.uid {
		mode >>= 6
	} else if int(stat.Gid) == u.gid {
		mode >>= 3
	}
	if mode&1 == 0 {
		return fmt.Errorf("the sandbox runs as user %d, who may not start Berth's runner: run `chmod a+rx` on %s", u.uid, path)
	}
	return nil
}
