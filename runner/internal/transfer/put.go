package transfer

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/gofrs/flock"

	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/tarball"
	"github.com/berth/berth/runner/internal/workcopy"
)

// A put has three stages. Its input is spooled outside the workspace, where it
// can be given up without a trace. Once whole, it is written to the staging
// folder, which is in the workspace because no rename crosses mounts. From there
// it is renamed into place.
const staged = workcopy.Staging + "/new"

var errReserved = fault.Invalid.Errorf("the name %s is reserved", workcopy.Staging)

func (r request) putFile(in io.Reader) error {
	root, err := os.OpenRoot(r.Dirs.Workspace)
	if err != nil {
		return err
	}
	defer root.Close()
	if _, _, err := destination(root, r.Path); err != nil { // before the upload is wasted
		return err
	}
	spool, err := r.newSpool()
	if err != nil {
		return err
	}
	defer spool.Close()
	if _, err := io.Copy(&limitedWriter{w: spool, what: "file", limit: r.Limit}, in); err != nil {
		return err
	}

	return r.withStaging(root, func() error {
		name, mode, err := destination(root, r.Path)
		if err != nil {
			return err
		}
		f, err := root.OpenFile(staged, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		_, err = io.Copy(f, rewound(spool))
		if err := cmp.Or(err, f.Chmod(mode), f.Sync(), f.Close()); err != nil {
			return err
		}
		if err := root.MkdirAll(path.Dir(name), 0o755); err != nil {
			return err
		}
		return root.Rename(staged, name)
	})
}

// destination returns where a file that is put at name goes, and its mode.
func destination(root *os.Root, name string) (string, fs.FileMode, error) {
	resolved, err := resolve(root, name)
	if err != nil {
		return "", 0, err
	}
	if top, _, _ := strings.Cut(resolved, "/"); top == workcopy.Staging {
		return "", 0, errReserved
	}
	switch old, err := root.Stat(resolved); {
	case errors.Is(err, fs.ErrNotExist):
		return resolved, 0o644, nil
	case errors.Is(err, syscall.ENOTDIR):
		return "", 0, fault.Conflict.Errorf("%.200q can't be made: one of its parents is a file", name)
	case err != nil:
		return "", 0, err
	default:
		return resolved, old.Mode().Perm(), checkRegular(name, old)
	}
}

func (r request) putArchive(in io.Reader) error {
	root, err := os.OpenRoot(r.Dirs.Workspace)
	if err != nil {
		return err
	}
	defer root.Close()
	spool, err := r.newSpool()
	if err != nil {
		return err
	}
	defer spool.Close()
	if err := tarball.Check(io.TeeReader(in, spool), r.Limit); err != nil {
		return err
	}

	return r.withStaging(root, func() error {
		dirs, err := r.stageArchive(root, rewound(spool))
		if err != nil {
			return err
		}
		if err := checkMerge(root); err != nil {
			return err
		}
		err = workcopy.NewStore(r.Dirs.State).Import(staged, func() error { return merge(root) })
		if err != nil {
			return err
		}
		return dirs.Restore(root)
	})
}

func (r request) stageArchive(root *os.Root, archive io.Reader) (tarball.Dirs, error) {
	if err := root.Mkdir(staged, 0o700); err != nil {
		return nil, err
	}
	stage, err := root.OpenRoot(staged)
	if err != nil {
		return nil, err
	}
	defer stage.Close()
	return tarball.Extract(archive, stage, r.Limit)
}

// withStaging calls do while this process has the staging folder, which is new.
func (r request) withStaging(root *os.Root, do func() error) error {
	lock := flock.New(filepath.Join(r.Dirs.State, "transfer.lock"))
	if err := lock.Lock(); err != nil {
		return err
	}
	defer lock.Close()
	if err := root.RemoveAll(workcopy.Staging); err != nil { // left by a put that was killed
		return err
	}
	if err := root.Mkdir(workcopy.Staging, 0o700); err != nil {
		return err
	}
	defer func() { _ = root.RemoveAll(workcopy.Staging) }() // the next put tries again

	// The workspace's own Git must not see it either.
	if err := root.WriteFile(workcopy.Staging+"/.gitignore", []byte("*\n"), 0o600); err != nil {
		return err
	}
	return do()
}
