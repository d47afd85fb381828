package mcptools

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"unicode"
)

// maxLinks is how many links Linux follows in one path.
const maxLinks = 40

// A workspace is the directory that the sandbox can rewrite.
type workspace struct {
	dir  string
	info fs.FileInfo
}

func openWorkspace(dir string) (w workspace, err error) {
	if w.info, err = os.Stat(dir); err != nil {
		return w, fmt.Errorf("find the workspace: %w", err)
	}
	w.dir, err = filepath.Abs(dir)
	return w, err
}

// enters reports whether resolving an absolute path leads into the workspace at
// any step, and returns what is left of the path there. It looks at nothing inside.
func (w workspace) enters(path string) (rest string, ok bool) {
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

// holds reports whether a path, which may be relative to dir, leads into the workspace.
func (w workspace) holds(dir, path string) bool {
	_, ok := w.enters(under(dir, path))
	return ok
}

// namedIn reports whether text, as an argument of a program that runs in dir,
// has a path into the workspace: as a whole, in an option, a list or a shell command.
func (w workspace) namedIn(dir, text string) bool {
	words := strings.FieldsFunc(text, func(r rune) bool {
		return unicode.IsSpace(r) || strings.ContainsRune(`=:,;&|<>()"'`, r)
	})
	_, value, _ := strings.Cut(text, "=")
	for _, word := range append(words, text, value) {
		if rest, ok := strings.CutPrefix(word, "~/"); ok {
			word = os.Getenv("HOME") + "/" + rest
		}
		if w.holds(dir, word) {
			return true
		}
	}
	return strings.Contains(text, w.dir+"/")
}

// under is [filepath.Join] without the cleaning, which is wrong after a link.
func under(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return dir + "/" + path
}

// absolute resolves a path against the working directory, which may itself be
// in the workspace and is left by each leading "..".
func absolute(path string) (string, error) {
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
