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

// verbatim outranks every .gitattributes, and keeps Git from converting bytes.
const verbatim = "* -text -eol -filter -ident -working-tree-encoding !diff\n"

// createStore makes the Git directory that holds the base.
func createStore() error {
	if _, err := output(git("init", "--quiet", "--template=")); err != nil {
		return err
	}
	if err := os.MkdirAll(storeDir+"/info", 0o700); err != nil {
		return err
	}
	return os.WriteFile(storeDir+"/info/attributes", []byte(verbatim), 0o600)
}

// git returns a command on the store and the current directory, which no
// settings of the workspace, the image or the user affect.
func git(args ...string) *exec.Cmd {
	cmd := exec.Command("git", append([]string{
		"-c", "core.fsmonitor=", "-c", "core.fileMode=true", "-c", "core.symlinks=true", "-c", "core.compression=1",
	}, args...)...)
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), "GIT_DIR=" + storeDir, "GIT_WORK_TREE=.",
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

func loadBase() (string, error) {
	tree, err := os.ReadFile(baseFile)
	if err != nil {
		return "", fmt.Errorf("read the state that the copy started from: %w", err)
	}
	return string(tree), nil
}

// removeLocks removes what a step that was killed leaves in the way.
func removeLocks(index string) error { return os.RemoveAll(index + ".lock") }
