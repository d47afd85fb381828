// Package treetest builds trees of real files for tests.
package treetest

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// Contents in a [Tree] that stand for something other than a regular file.
const (
	Dir    = "<directory>"
	FIFO   = "<fifo>"
	LinkTo = "<link to>" // followed by the target
)

// A Tree maps relative paths to contents.
type Tree map[string]string

// New writes tree to a directory that lasts as long as the test.
func New(tb testing.TB, tree Tree) string {
	tb.Helper()
	root := tb.TempDir()
	if err := tree.Write(root); err != nil {
		tb.Fatal(err)
	}
	return root
}

// Write adds the tree to root, making parents and overwriting regular files.
func (t Tree) Write(root string) error {
	for name, content := range t {
		if err := write(filepath.Join(root, name), content); err != nil {
			return err
		}
	}
	return nil
}

func write(path, content string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	switch target, isLink := strings.CutPrefix(content, LinkTo); {
	case isLink:
		return os.Symlink(target, path)
	case content == Dir:
		return os.MkdirAll(path, 0o755)
	case content == FIFO:
		return syscall.Mkfifo(path, 0o644)
	}
	return os.WriteFile(path, []byte(content), 0o644)
}

// Deny takes all permissions from path until the test ends. It reports whether
// that stops this process from reading it, which is not so for root.
func Deny(tb testing.TB, path string) bool {
	tb.Helper()
	if err := os.Chmod(path, 0); err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		if err := os.Chmod(path, 0o755); err != nil {
			tb.Error(err)
		}
	})
	const readOK = 4
	return syscall.Access(path, readOK) != nil
}
