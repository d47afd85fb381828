package imagebuild

import (
	"context"
	_ "embed" // apt's settings travel inside the program.
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

var (
	//go:embed apt.conf
	aptConf string
	//go:embed apt.pref
	aptPref string
)

// An apt runs the host's apt-get on a state of its own, which describes an
// image. It needs no privileges and changes nothing outside its folder.
type apt struct {
	dir string
}

// newApt sets up the state in an empty folder. The status is dpkg's record of
// the packages that are installed already.
func newApt(dir string, sources []source, status string) (apt, error) {
	// Run by root, apt downloads as another user, who must be able to get in.
	for _, name := range []string{".", "lists", "archives", "empty"} {
		sub := filepath.Join(dir, name)
		if err := os.MkdirAll(sub, 0o711); err != nil {
			return apt{}, err
		}
		if err := os.Chmod(sub, 0o711); err != nil {
			return apt{}, err
		}
	}
	for name, text := range map[string]string{
		"apt.conf": aptConf, "apt.pref": aptPref, "debian.sources": formatSources(sources), "status": status,
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			return apt{}, err
		}
	}
	return apt{dir}, nil
}

func (a apt) run(ctx context.Context, output io.Writer, args ...string) error {
	flags := []string{"-q", "-c", filepath.Join(a.dir, "apt.conf")}
	for option, name := range map[string]string{
		"Cache": ".", "Cache::archives": "archives", "Log": ".",
		"State": ".", "State::lists": "lists", "State::status": "status",
		"Etc::sourcelist": "debian.sources", "Etc::sourceparts": "empty",
		"Etc::preferences": "apt.pref", "Etc::preferencesparts": "empty",
	} {
		flags = append(flags, "-o", "Dir::"+option+"="+filepath.Join(a.dir, name))
	}
	cmd := hostCommand(ctx, "apt-get", append(flags, args...)...)
	cmd.Stdout, cmd.Stderr = output, output
	return cmd.Run()
}

// update fetches the package lists. One dead mirror among several need not
// stop a build, so it fails only if no list arrives, and else returns apt's
// complaints.
func (a apt) update(ctx context.Context) (complaints string, err error) {
	var failures toolLog
	log := &toolLog{onLine: func(line string) {
		if strings.HasPrefix(line, "E: ") || strings.HasPrefix(line, "W: Failed") {
			_, _ = fmt.Fprintln(&failures, line) // A toolLog can't fail.
		}
	}}
	err = a.run(ctx, log, "update")
	if len(a.files("lists", "*_Packages*")) > 0 {
		return failures.String(), ctx.Err()
	}
	if err == nil {
		err = errors.New("no mirror answered")
	}
	return "", log.explain("fetch Debian's package lists (check that `apt-get update` works on this host)", err)
}

// count returns how many packages it takes to install those named.
func (a apt) count(ctx context.Context, packages []string) (int, error) {
	n := 0
	log := &toolLog{onLine: func(line string) {
		if strings.HasPrefix(line, "Inst ") {
			n++
		}
	}}
	err := a.run(ctx, log, append([]string{"-q", "-o", "APT::Get::Show-User-Simulation-Note=false", "--simulate", "install"}, packages...)...)
	return n, log.explain("find the packages", err)
}

// download fetches packages and what they need, and returns the paths of all
// that were downloaded so far.
func (a apt) download(ctx context.Context, packages []string, onLine func(string)) ([]string, error) {
	log := &toolLog{onLine: onLine}
	err := a.run(ctx, log, append([]string{"--download-only", "install"}, packages...)...)
	return a.files("archives", "*.deb"), log.explain("download the packages", err)
}

// files returns the paths in one of the state's folders that match a pattern.
func (a apt) files(folder, pattern string) []string {
	dir := filepath.Join(a.dir, folder)
	names, _ := fs.Glob(os.DirFS(dir), pattern) // The patterns are valid.
	for i, name := range names {
		names[i] = filepath.Join(dir, name)
	}
	return names
}

// hostCommand prepares a command that speaks English, and whose children end
// with it on a cancel.
func hostCommand(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Env = append(os.Environ(), "LC_ALL=C")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = 5 * time.Second
	return cmd
}
