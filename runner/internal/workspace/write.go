package workspace

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/berth/berth/internal/helper"
)

// maxLinks is how many symbolic links Linux follows in a row.
const maxLinks = 40

// Write saves a file, creating its parents and following links. An existing file
// keeps its mode, owner, attributes and hard links.
//
// The content goes to a new file that is renamed over the old one, so that neither
// a full disk nor a kill leaves a partial file. If renaming can't keep all of the
// above, the file is overwritten in place, and a kill can then leave it partial.
func (w Workspace) Write(ctx context.Context, args helper.WriteFileArgs) (helper.None, error) {
	if err := ctx.Err(); err != nil {
		return helper.None{}, err
	}
	if args.Path == "" {
		return helper.None{}, errNoPath
	}
	if strings.HasSuffix(args.Path, "/") {
		return helper.None{}, fmt.Errorf("%s names a directory; add a file name, and its parents will be made", args.Path)
	}
	path := w.Abs(args.Path)
	old, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		err = create(path, args.Content)
	case err != nil:
	case !old.Mode().IsRegular():
		return helper.None{}, notRegular(args.Path, old.Mode())
	case old.Mode()&0o222 == 0 && !errors.Is(syscall.Access(path, writeOK), syscall.EROFS):
		// The mode is checked here because the kernel lets root write regardless.
		return helper.None{}, fmt.Errorf("%s is read-only; if it should change, first run chmod u+w in bash", args.Path)
	default:
		err = update(path, args.Content, old)
	}
	if err != nil {
		return helper.None{}, w.explain(args.Path, err)
	}
	return helper.None{}, nil
}

func create(path, content string) error {
	path, err := followLinks(path)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	return replace(path, content, nil)
}

func update(path, content string, old fs.FileInfo) error {
	path, err := followLinks(path)
	if err != nil {
		return err
	}
	// A rename needs permission only on the directory, so opening the file checks
	// its own.
	f, err := os.OpenFile(path, os.O_WRONLY|syscall.O_NONBLOCK, 0)
	if errors.Is(err, syscall.ETXTBSY) {
		return replace(path, content, old) // a running program can only be replaced
	} else if err != nil {
		return err
	}
	defer f.Close()
	if old.Sys().(*syscall.Stat_t).Nlink == 1 && !hasAttributes(path) {
		// Renaming fails if another user owns the directory or the file, or if the
		// file is a mount point.
		err := replace(path, content, old)
		if !errors.Is(err, fs.ErrPermission) && !errors.Is(err, syscall.EBUSY) &&
			!errors.Is(err, syscall.EROFS) && !errors.Is(err, syscall.EINVAL) {
			return err
		}
	}
	return overwrite(f, content, old.Size())
}

// replace writes a new file and renames it to path. The file gets the mode and
// owner of old, if that is not nil.
func replace(path, content string, old fs.FileInfo) (err error) {
	perm := fs.FileMode(0o666)
	if old != nil {
		perm = old.Mode().Perm()
	}
	f, err := os.OpenFile(tempBeside(path), os.O_WRONLY|os.O_CREATE|os.O_EXCL, perm)
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			f.Close()
			os.Remove(f.Name())
		}
	}()
	if _, err := f.WriteString(content); err != nil {
		return err
	}
	if old != nil {
		// The mode comes last, because a write or a chown clears setuid.
		owner := old.Sys().(*syscall.Stat_t)
		if err := errors.Join(f.Chown(int(owner.Uid), int(owner.Gid)), f.Chmod(old.Mode())); err != nil {
			return err
		}
	}
	if err := f.Close(); err != nil {
		return err
	}
	return os.Rename(f.Name(), path)
}

// overwrite first writes the part that needs new space, so that a full disk is
// found while the old content is whole.
func overwrite(f *os.File, content string, oldSize int64) error {
	split := min(oldSize, int64(len(content)))
	if _, err := f.WriteAt([]byte(content[split:]), split); err != nil {
		return errors.Join(err, f.Truncate(oldSize))
	}
	if _, err := f.WriteAt([]byte(content[:split]), 0); err != nil {
		return err
	}
	return f.Truncate(int64(len(content)))
}

// followLinks returns the file that path leads to, which need not exist.
func followLinks(path string) (string, error) {
	for range maxLinks {
		target, err := os.Readlink(path)
		if errors.Is(err, syscall.EINVAL) || errors.Is(err, fs.ErrNotExist) {
			return path, nil
		} else if err != nil {
			return "", err
		}
		if !filepath.IsAbs(target) {
			target = filepath.Dir(path) + "/" + target
		}
		// ".." after a link is not lexical, so resolve before cleaning.
		dir, name := filepath.Split(target)
		if resolved, err := filepath.EvalSymlinks(dir); err == nil {
			dir = resolved
		}
		path = filepath.Join(dir, name)
	}
	return "", syscall.ELOOP
}

// hasAttributes reports whether path has an ACL or a user's extended attributes.
func hasAttributes(path string) bool {
	var names [1024]byte
	n, err := syscall.Listxattr(path, names[:])
	if err != nil {
		return errors.Is(err, syscall.ERANGE)
	}
	return bytes.Contains(names[:n], []byte("user.")) || bytes.Contains(names[:n], []byte("system.posix_acl"))
}

func tempBeside(path string) string {
	return filepath.Join(filepath.Dir(path), ".berth-"+rand.Text()+".tmp")
}
