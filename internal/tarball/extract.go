package tarball

import (
	"archive/tar"
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"time"
)

// Dirs are the modes and times of the directories that an archive lists.
type Dirs []dirState

type dirState struct {
	name    string
	mode    fs.FileMode
	modTime time.Time
}

// Extract unpacks an archive into an empty root, or stops part of the way with
// an error of [Check]. Files get their times and permissions, but no setuid,
// setgid or sticky bit, and their owner can always read them. Directories are
// left writable, for the caller to move, and then to finish with [Dirs.Restore].
func Extract(r io.Reader, root *os.Root, limit int64) (Dirs, error) {
	x := extractor{root: root, buffer: make([]byte, bufferSize)}
	err := scan(r, limit, x.add)
	return x.dirs, err
}

// Restore gives the directories in root their modes and times.
func (dirs Dirs) Restore(root *os.Root) error {
	for _, d := range dirs {
		err := cmp.Or(root.Chmod(d.name, d.mode), root.Chtimes(d.name, d.modTime, d.modTime))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

type extractor struct {
	root   *os.Root
	buffer []byte
	parent string // the last entry's, which exists
	dirs   Dirs
}

func (x *extractor) add(h *tar.Header, content io.Reader) error {
	if parent := path.Dir(h.Name); parent != x.parent {
		if err := x.root.MkdirAll(parent, 0o755); err != nil {
			return err
		}
		x.parent = parent
	}
	if h.Typeflag == tar.TypeDir {
		x.dirs = append(x.dirs, dirState{h.Name, permissions(h, 0o755) | 0o500, h.ModTime})
		return x.root.MkdirAll(h.Name, 0o755)
	}
	err := x.create(h, content)
	if errors.Is(err, fs.ErrExist) { // the later entry wins
		if err = x.root.Remove(h.Name); err == nil {
			err = x.create(h, content)
		}
	}
	return err
}

// create neither replaces nor follows what is at the entry's name.
func (x *extractor) create(h *tar.Header, content io.Reader) error {
	switch h.Typeflag {
	case tar.TypeSymlink:
		return x.root.Symlink(h.Linkname, h.Name)
	case tar.TypeLink:
		return x.root.Link(h.Linkname, h.Name)
	}
	f, err := x.root.OpenFile(h.Name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	// Hiding the file's ReadFrom saves a new buffer for every entry.
	if _, err = io.CopyBuffer(struct{ io.Writer }{f}, content, x.buffer); err != nil {
		err = damaged(err)
	}
	return cmp.Or(err, f.Chmod(permissions(h, 0o644)|0o400), f.Close(), x.root.Chtimes(h.Name, h.ModTime, h.ModTime))
}

// permissions returns an entry's, or usual if the program that wrote it set none.
func permissions(h *tar.Header, usual fs.FileMode) fs.FileMode {
	return cmp.Or(h.FileInfo().Mode().Perm(), usual)
}
