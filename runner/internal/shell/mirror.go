package shell

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/fsutil"
	"github.com/berth/berth/internal/protocol"
)

// A mirror shows the files of a read-only folder of the image in a writable
// folder, beside what a tool puts there itself.
type mirror struct {
	name     string // tells apart the mirrors that fill one folder
	from, to string
	rule     rule
}

// A rule chooses what a mirror does with a path, which is relative to its folders.
type rule func(name string, isDir bool) action

// An action is what a mirror does with a file or folder.
type action int

const (
	omit      action = iota
	descend          // make the folder, and apply the rule to its entries
	link             // make a symbolic link, unless the name is taken
	duplicate        // make a copy, since the tool writes to the file
)

// eachFile returns the action that applies a to all the files of a tree.
func eachFile(a action, isDir bool) action {
	if isDir {
		return descend
	}
	return a
}

// only returns a rule that applies a to the named files, and omits the rest.
func only(a action, names ...string) rule {
	return func(name string, isDir bool) action {
		if !isDir && slices.Contains(names, name) {
			return a
		}
		return omit
	}
}

// update brings the mirror up to date with the image. It costs two system calls if
// the image's folder is unchanged or has never existed.
//
// A marker records the version of the folder that was last mirrored in full. It is
// a symbolic link, because reading one can't block, whatever a command has left in
// its place.
func (m mirror) update() error {
	if !filepath.IsAbs(m.from) || within(m.from, m.to) || within(protocol.WorkspaceDir, m.to) {
		return nil
	}
	markerPath := filepath.Join(m.to, ".berth-image-"+m.name)
	previous, _ := os.Readlink(markerPath) // A missing marker reads as empty.
	current := folderVersion(m.from)
	if current == previous {
		return nil
	}
	if previous != "" {
		_, oldFrom, _ := strings.Cut(previous, ":")
		err := errors.Join(m.removeDangling(oldFrom), ignoreError(fs.ErrNotExist, os.Remove(markerPath)))
		if err != nil {
			return err
		}
	}
	if current == "" {
		return nil
	}
	err := m.fill()
	if err != nil {
		return err
	}
	return ignoreError(fs.ErrExist, os.Symlink(current, markerPath))
}

// folderVersion identifies the contents of a folder of the image, or is empty if there
// is none. A layer that changes a file also holds all the folders above it, so
// the folder's own change time covers its whole tree.
func folderVersion(dir string) string {
	var stat unix.Stat_t
	err := unix.Stat(dir, &stat)
	if err != nil {
		return ""
	}
	return fmt.Sprintf("%d:%s", stat.Ctim.Nano(), dir)
}

// fill makes the links and copies. It passes over what the sandbox may not read.
func (m mirror) fill() error {
	return fs.WalkDir(os.DirFS(m.from), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return ignoreError(fs.ErrPermission, err)
		}
		from, to := filepath.Join(m.from, name), filepath.Join(m.to, name)
		act := descend
		if name != "." {
			act = m.rule(name, entry.IsDir())
		}
		switch act {
		case descend:
			return os.MkdirAll(to, 0o755)
		case link:
			err = ignoreError(fs.ErrExist, os.Symlink(from, to))
		case duplicate:
			err = ignoreError(fs.ErrPermission, copyFile(from, to))
		}
		if err == nil && entry.IsDir() {
			return fs.SkipDir
		}
		return err
	})
}

// removeDangling removes the links to files that the folder oldFrom no longer
// has. Links that lead elsewhere are not the mirror's.
func (m mirror) removeDangling(oldFrom string) error {
	return fs.WalkDir(os.DirFS(m.to), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Type() != fs.ModeSymlink {
			return ignoreError(fs.ErrNotExist, ignoreError(fs.ErrPermission, err))
		}
		path := filepath.Join(m.to, name)
		target, _ := os.Readlink(path) // Another sandbox may have removed it.
		if target != filepath.Join(oldFrom, name) {
			return nil
		}
		_, err = os.Stat(target)
		if err == nil {
			return nil
		}
		return ignoreError(fs.ErrNotExist, os.Remove(path))
	})
}

// copyFile replaces to in one step, so that no other sandbox reads half of it.
func copyFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	return fsutil.ReplaceFile(to, source)
}

// createFile writes a file and the folders above it, unless it exists.
func createFile(path, text string) error {
	err := os.MkdirAll(filepath.Dir(path), 0o755)
	if err != nil {
		return err
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return ignoreError(fs.ErrExist, err)
	}
	_, err = f.WriteString(text)
	err = errors.Join(err, f.Close())
	if err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

// ignoreError returns err, or nil if it is the expected one.
func ignoreError(expected, err error) error {
	if errors.Is(err, expected) {
		return nil
	}
	return err
}
