// Package hostpath tells which of the host's paths lead into the workspace.
// The host must neither open nor trust those, because the sandbox can rewrite them.
package hostpath

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// maxLinks is how many links Linux follows in one path.
const maxLinks = 40

// A Workspace is the directory that the sandbox can rewrite. The zero value is
// one that is on no path of this host, so nothing enters it.
type Workspace struct {
	dir  string
	info fs.FileInfo
}

// Find returns the workspace at dir, which must exist.
func Find(dir string) (w Workspace, err error) {
	if w.info, err = os.Stat(dir); err != nil {
		return w, fmt.Errorf("find the workspace: %w", err)
	}
	w.dir, err = filepath.Abs(dir)
	return w, err
}

// Dir returns the absolute path of the workspace.
func (w Workspace) Dir() string { return w.dir }

// Enters reports whether resolving an absolute path leads into the workspace at
// any step, and returns what is left of the path there. It looks at nothing inside.
func (w Workspace) Enters(path string) (rest string, ok bool) {
	if w.info == nil {
		return "", false
	}
	at, links := "/", 0
	for rest = path; ; {
		name, after, _ := strings.Cut(strings.TrimLeft(rest, "/"), "/")
		if info, err := os.Stat(at); err == nil && os.SameFile(info, w.info) && name != "." && name != ".." {
			return strings.TrimLeft(rest, "/"), true
		}
		if name == "" || links > maxLinks {
			return "", false
		}
		next := filepath.Join(at, name)
		target, err := os.Readlink(next)
		if err != nil {
			at, rest = next, after
			continue
		}
		if links++; filepath.IsAbs(target) {
			at = "/"
		}
		if rest = target; after != "" {
			rest += "/" + after
		}
	}
}

// Absolute resolves a path against the working directory, which may itself be
// in the workspace and is left by each leading "..".
func Absolute(path string) (string, error) {
	if filepath.IsAbs(path) {
		return path, nil
	}
	dir, err := syscall.Getwd() // unlike os.Getwd, it gives a path without links
	for {
		name, rest, _ := strings.Cut(path, "/")
		if name != "." && name != ".." {
			return dir + "/" + path, err
		}
		dir, path = filepath.Join(dir, name), rest
	}
}
