package transfer

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"

	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/runner/internal/workcopy"
)

// checkMerge returns the reason, if there is one, why merge would stop halfway.
func checkMerge(root *os.Root) error {
	return walkStaged(root, ".", func(string) error { return nil })
}

// merge moves what is staged into the workspace. Files and links replace files
// and links, and directories add to directories.
func merge(root *os.Root) error {
	err := walkStaged(root, ".", func(name string) error { return root.Rename(path.Join(staged, name), name) })
	if err != nil {
		return fmt.Errorf("a part of the archive may be unpacked: %w", err)
	}
	return nil
}

// walkStaged calls move for all that is staged in dir and can take its place whole.
func walkStaged(root *os.Root, dir string, move func(name string) error) error {
	names, err := listStaged(root, dir)
	if err != nil {
		return err
	}
	for _, base := range names {
		name := path.Join(dir, base)
		if name == workcopy.Staging {
			return errReserved
		}
		incoming, err := root.Lstat(path.Join(staged, name))
		if err != nil {
			return err
		}
		switch old, statErr := root.Lstat(name); {
		case errors.Is(statErr, fs.ErrNotExist):
			err = move(name)
		case statErr != nil:
			err = statErr
		case !incoming.IsDir() && !old.IsDir():
			err = move(name)
		case !incoming.IsDir():
			err = fault.Conflict.Errorf("%.200q is a file or link in the archive, but a directory in the workspace", name)
		case old.Mode().Type() == fs.ModeSymlink:
			err = fault.Invalid.Errorf("the archive's entries would pass through the workspace's link %.200q", name)
		case !old.IsDir():
			err = fault.Conflict.Errorf("%.200q is a directory in the archive, but a file in the workspace", name)
		default:
			err = whileWritable(root, name, old.Mode(), func() error { return walkStaged(root, name, move) })
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func listStaged(root *os.Root, dir string) ([]string, error) {
	f, err := root.Open(path.Join(staged, dir))
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return f.Readdirnames(0)
}

// whileWritable calls do with a read-only directory, as an earlier archive may
// have made, opened to its owner.
func whileWritable(root *os.Root, dir string, mode fs.FileMode, do func() error) error {
	const owner = 0o700
	if mode&owner == owner {
		return do()
	}
	if err := root.Chmod(dir, mode|owner); err != nil {
		return err
	}
	return errors.Join(do(), root.Chmod(dir, mode))
}
