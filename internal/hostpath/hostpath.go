// Package hostpath tells which of the host's paths lead into the workspace, and
// reads files that a repository may have chosen. The host must not trust such a
// path, because the sandbox can rewrite it.
package hostpath

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/berth/berth/internal/size"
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
		links++
		if filepath.IsAbs(target) {
			at = "/"
		}
		rest = target
		if after != "" {
			rest += "/" + after
		}
	}
}

// Holds is [Workspace.Enters] without the rest of the path. No folder holds "".
func (w Workspace) Holds(path string) bool {
	_, enters := w.Enters(path)
	return enters && path != ""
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

// Within reports whether path is dir or lies below it. Both are clean and
// absolute, and links are not resolved.
func Within(path, dir string) bool {
	rest, ok := strings.CutPrefix(path, dir)
	return ok && (rest == "" || rest[0] == '/' || dir == "/")
}

// RepositoryTop returns the nearest folder at or above dir that has a .git, or
// "" if there is none. It reads nothing that is in that .git.
func RepositoryTop(dir string) string {
	for ; dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Lstat(filepath.Join(dir, ".git")); err == nil {
			return dir
		}
	}
	return ""
}

// An Opener is [os.OpenFile], or the method of that name of an [os.Root].
type Opener func(name string, flag int, perm fs.FileMode) (*os.File, error)

// ReadFile reads a regular file of at most limit bytes. It never waits for the
// writer of a FIFO.
func ReadFile(open Opener, name string, limit int64) ([]byte, error) {
	f, err := open(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, errors.New("it is not a regular file")
	}
	data, err := io.ReadAll(io.LimitReader(f, limit+1))
	if int64(len(data)) > limit {
		return nil, fmt.Errorf("it is larger than %s", size.Format(limit))
	}
	return data, err
}
