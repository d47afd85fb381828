package workcopy

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
)

func hasGit() bool {
	_, err := exec.LookPath("git")
	return err == nil
}

// git returns a command on the store and the current directory, which no
// settings of the workspace, the image or the user affect.
func (s Store) git(args ...string) *exec.Cmd {
	cmd := exec.Command("git", append([]string{
		"-c", "core.fsmonitor=", "-c", "core.fileMode=true", "-c", "core.symlinks=true", "-c", "core.compression=1",
	}, args...)...)
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), "GIT_DIR=" + s.dir, "GIT_WORK_TREE=.",
		"GIT_CONFIG_NOSYSTEM=1", "GIT_ALLOW_PROTOCOL=none",
	}
	return cmd
}

// with sets a variable of cmd.
func with(name, value string, cmd *exec.Cmd) *exec.Cmd {
	cmd.Env = append(cmd.Env, name+"="+value)
	return cmd
}

// output runs cmd, and returns what it prints, or its complaint as an error.
func output(cmd *exec.Cmd) (string, error) {
	out, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("git: %s", cmp.Or(string(bytes.TrimSpace(exit.Stderr)), exit.Error()))
	}
	return strings.TrimSuffix(string(out), "\n"), err
}

// split and join convert lists whose items each end with NUL.
func split(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == 0 })
}

func join(items []string) string {
	if len(items) == 0 {
		return ""
	}
	return strings.Join(items, "\x00") + "\x00"
}

// removeLocks removes what a Git that was killed leaves in the way of a file.
func removeLocks(file string) error { return os.RemoveAll(file + ".lock") }
