package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/size"
)

var errLink = errors.New("a symbolic link is in the way")

// listTracked returns the paths that Git tracks in the work tree at dir and in its
// submodules. dir is absolute, and has no links. The error is for the first
// repository whose paths are missing.
//
// A repository's configuration can make Git run commands, so this reads the
// index itself.
func listTracked(ctx context.Context, dir string) ([]string, error) {
	l := trackedList{top: dir, gitRoots: []string{dir}, budget: 2 * maxIndex}
	var first error
	seen := map[string]bool{".": true}
	for trees := []string{"."}; len(trees) > 0 && l.budget >= 0 && ctx.Err() == nil; trees = trees[1:] {
		submodules, err := l.add(trees[0])
		if err != nil && first == nil {
			first = fmt.Errorf("read the index of %s: %w", filepath.Join(dir, trees[0]), err)
		}
		for _, tree := range submodules {
			if !seen[tree] {
				seen[tree], trees = true, append(trees, tree)
			}
		}
	}
	return l.paths, first
}

type trackedList struct {
	top      string
	gitRoots []string // the directories under which a Git directory is accepted
	budget   int      // the bytes of indexes and paths that may still be read
	paths    []string
}

// add adds the files of the work tree at a relative path, and returns its submodules.
func (l *trackedList) add(tree string) (submodules []string, err error) {
	var data []byte
	gitDir, err := l.gitDir(filepath.Join(l.top, tree, ".git"))
	if err == nil {
		data, err = readRegular(filepath.Join(gitDir, "index"), maxIndex)
	}
	if errors.Is(err, fs.ErrNotExist) { // nothing is tracked
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	l.budget -= len(data)
	entries, err := parseIndex(data)
	for _, entry := range entries {
		name := filepath.Join(tree, entry.path)
		l.budget -= len(name)
		switch {
		case l.budget < 0:
			return nil, fmt.Errorf("the indexes and their paths are over the limit of %s", size.Format(2*maxIndex))
		case len(name) >= unix.PathMax, !filepath.IsLocal(entry.path):
		case entry.submodule:
			submodules = append(submodules, name)
		default:
			l.paths = append(l.paths, name)
		}
	}
	return submodules, err
}

// gitDir returns the Git directory for dotGit, which is either that directory or a file that points
// to it. A directory outside the workspace is accepted only if it points back to dotGit, as a
// linked worktree's does, because nothing in the workspace can forge that.
func (l *trackedList) gitDir(dotGit string) (string, error) {
	dir, err := readPointer(dotGit, "gitdir: ")
	if errors.Is(err, unix.EISDIR) {
		return dotGit, nil
	} else if err != nil {
		return "", err
	}
	for _, root := range l.gitRoots {
		if rel, err := filepath.Rel(root, dir); err == nil && filepath.IsLocal(rel) {
			return dir, nil
		}
	}
	if back, err := readPointer(filepath.Join(dir, "gitdir"), ""); err != nil || back != dotGit {
		return "", errors.New(".git leads out of the workspace, and not to a linked worktree of it")
	}
	l.gitRoots = append(l.gitRoots, dir) // The Git directories of its submodules are below it.
	return dir, nil
}

// readPointer returns the absolute path that a file names after prefix.
func readPointer(file, prefix string) (string, error) {
	data, err := readRegular(file, 2*unix.PathMax)
	if err != nil {
		return "", err
	}
	target, ok := strings.CutPrefix(strings.TrimRight(strings.TrimPrefix(string(data), "\ufeff"), "\r\n"), prefix)
	if !ok {
		return "", fmt.Errorf("%s names no Git directory", filepath.Base(file))
	} else if filepath.IsAbs(target) {
		return filepath.Clean(target), nil
	}
	return filepath.Join(filepath.Dir(file), target), nil
}

// readRegular reads a regular file by a clean, absolute path that has no links.
func readRegular(name string, limit int64) ([]byte, error) {
	dir, err := unix.Open("/", unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer func() { unix.Close(dir) }()
	parents, base := filepath.Split(name)
	for parent := range strings.FieldsFuncSeq(parents, func(r rune) bool { return r == '/' }) {
		if _, err := statAt(dir, parent); err != nil {
			return nil, err
		}
		next, err := unix.Openat(dir, parent, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		if err != nil {
			return nil, err
		}
		unix.Close(dir)
		dir = next
	}
	switch stat, err := statAt(dir, base); { // Check before opening, which would unblock the writer of a named pipe.
	case err != nil:
		return nil, err
	case stat.Mode&unix.S_IFMT == unix.S_IFDIR:
		return nil, unix.EISDIR
	case stat.Mode&unix.S_IFMT != unix.S_IFREG:
		return nil, fmt.Errorf("%s is not a regular file", base)
	case stat.Size > limit:
		return nil, fmt.Errorf("%s is over the limit of %s", base, size.Format(limit))
	}
	fd, err := unix.Openat(dir, base, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	f := os.NewFile(uintptr(fd), name)
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, limit))
}

// statAt describes an entry of dir, unless it is a link.
func statAt(dir int, name string) (stat unix.Stat_t, err error) {
	err = unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW)
	if err == nil && stat.Mode&unix.S_IFMT == unix.S_IFLNK {
		err = errLink
	}
	return stat, err
}
