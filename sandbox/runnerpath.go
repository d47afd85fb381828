package sandbox

import (
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

const runnerName = "runner"

// findRunner returns the absolute path of a runner that can start in any image.
func findRunner(given string) (string, error) {
	path := cmp.Or(given, os.Getenv("BERTH_RUNNER"), besideProgram(), onPath())
	if path == "" {
		return "", errors.New("can't find Berth's runner: build it with `make`, and put it beside this program or on PATH, or set BERTH_RUNNER")
	}
	path, err := filepath.Abs(path)
	if err == nil {
		err = checkStatic(path)
	}
	if err != nil {
		return "", fmt.Errorf("can't use %s as Berth's runner (build it with `make`, or set BERTH_RUNNER): %w", path, err)
	}
	return path, nil
}

func besideProgram() string {
	self, err := os.Executable()
	if err != nil {
		return ""
	}
	path, _ := exec.LookPath(filepath.Join(filepath.Dir(self), runnerName))
	return path
}

func onPath() string {
	path, err := exec.LookPath(runnerName)
	if err != nil {
		return "" // LookPath also names a match in the current directory, which may be a repository's
	}
	return path
}

func checkStatic(path string) error {
	f, err := elf.Open(path)
	if _, ok := errors.AsType[*os.PathError](err); ok {
		return errors.Unwrap(err)
	} else if err != nil {
		return errors.New("it is not a Linux program")
	}
	defer f.Close()
	if slices.ContainsFunc(f.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		return errors.New("it is not statically linked")
	}
	return nil
}
