package workcopy

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"github.com/berth/berth/internal/fault"
)

// Staging is the folder of the workspace where files wait to be moved into
// place. No diff includes it.
const Staging = ".berth-incoming"

const storeName = "copy"

// The files of a store, besides Git's.
const (
	baseFile    = "base"    // the id of the tree that a diff starts from
	ignoredFile = "ignored" // the paths that were ignored then
)

// verbatim outranks every .gitattributes, and keeps Git from converting bytes.
const verbatim = "* -text -eol -filter -ident -working-tree-encoding !diff\n"

var errNoGit = fault.Conflict.Errorf("the image has no git, which a diff needs: use an image that has it, or fetch the archive")

// A Store is a Git directory, which is not the workspace's, that holds the base
// of its diffs. The workspace is the current directory. Processes that share a
// store take turns, and any of them may be killed.
type Store struct{ dir string }

// NewStore returns the store in a sandbox's state folder, whose path is absolute.
func NewStore(stateDir string) Store { return Store{dir: filepath.Join(stateDir, storeName)} }

// HoldsBase reports whether a diff needs an entry of the state folder, given the
// folders between that and it. Git's index is of no use with other inodes.
func HoldsBase(folders []string, name string) bool {
	if len(folders) == 0 {
		return name == storeName
	}
	return len(folders) > 1 || name != "index"
}

// MarkBase takes the workspace, as it is, for the base. The files of the last
// base stay in it, even if they are ignored.
func (s Store) MarkBase() error {
	return s.locked(func() error {
		var known []string
		if last, err := s.loadBase(); err == nil { // a new base also mends a damaged one
			known, _ = s.filesOf(last)
		}
		b, err := s.takeBase(known)
		if err != nil {
			return err
		}
		return s.saveBase(b)
	})
}

// Import calls install, which moves what dir holds into the workspace. If that
// succeeds and no base was marked before, those files alone become the base.
// Without Git there is no base, and Import only installs.
func (s Store) Import(dir string, install func() error) error {
	if !hasGit() {
		return install()
	}
	return s.locked(func() error {
		if s.marked() {
			return install()
		}
		b, err := s.takeBaseIn(dir)
		if err != nil {
			return fmt.Errorf("take the files for the base of the diff: %w", err)
		}
		if err := install(); err != nil {
			return err
		}
		return s.saveBase(b)
	})
}

// locked calls do while this process has the store, which by then exists.
func (s Store) locked(do func() error) error {
	if !hasGit() {
		return errNoGit
	}
	lock := flock.New(s.dir + ".lock")
	if err := lock.Lock(); err != nil {
		return err
	}
	defer lock.Close()
	if err := s.create(); err != nil {
		return fmt.Errorf("make the store for diffs: %w", err)
	}
	return do()
}

// create makes the Git directory, unless that was done to the end.
func (s Store) create() error {
	const attributes = "info/attributes"
	if _, err := os.Stat(s.path(attributes)); err == nil {
		return nil
	}
	if err := errors.Join(os.RemoveAll(s.dir), os.MkdirAll(s.path("info"), 0o700)); err != nil {
		return err
	}
	if _, err := output(s.git("init", "--quiet", "--template=")); err != nil {
		return err
	}
	return s.replace(attributes, verbatim)
}

// A base is what a diff starts from.
type base struct {
	tree string

	// If a rule goes, the files that it hid must not pass for new ones.
	ignored []string
}

func (s Store) filesOf(b base) ([]string, error) {
	list, err := output(s.git("ls-tree", "-r", "-z", "--name-only", b.tree))
	return split(list), err
}

// takeBase stores the known paths, and the unignored ones.
func (s Store) takeBase(known []string) (base, error) {
	// Listing comes first, so that a file made meanwhile isn't hidden for good.
	all, err := listAll()
	if err != nil {
		return base{}, err
	}
	tree, paths, err := s.snapshot(known, nil)
	return base{tree: tree, ignored: without(all, paths)}, err
}

// takeBaseIn is takeImported with dir for the workspace.
func (s Store) takeBaseIn(dir string) (base, error) {
	workspace, err := os.Getwd()
	if err == nil {
		err = os.Chdir(dir)
	}
	if err != nil {
		return base{}, err
	}
	b, err := s.takeImported()
	return b, errors.Join(err, os.Chdir(workspace))
}

// takeImported counts every file as tracked if no repository came with them to
// say which are, as with the output of git archive.
func (s Store) takeImported() (base, error) {
	_, hasRepository, err := lookUp(".git")
	var known []string
	if err == nil && !hasRepository {
		known, err = listAll()
	}
	if err != nil {
		return base{}, err
	}
	return s.takeBase(known)
}

func (s Store) saveBase(b base) error {
	if err := s.replace(ignoredFile, join(b.ignored)); err != nil {
		return err
	}
	return s.replace(baseFile, b.tree)
}

func (s Store) marked() bool {
	_, err := os.Stat(s.path(baseFile))
	return !errors.Is(err, fs.ErrNotExist)
}

// loadBase returns the base, which is empty until one is marked.
func (s Store) loadBase() (base, error) {
	if !s.marked() {
		empty, err := output(s.git("mktree"))
		return base{tree: empty}, err
	}
	tree, treeErr := os.ReadFile(s.path(baseFile))
	ignored, ignoredErr := os.ReadFile(s.path(ignoredFile))
	if err := errors.Join(treeErr, ignoredErr); err != nil {
		return base{}, fmt.Errorf("read the state that the workspace started from: %w", err)
	}
	return base{tree: string(tree), ignored: split(string(ignored))}, nil
}

// replace writes one of the store's files, whole or not at all.
func (s Store) replace(name, content string) error {
	if err := os.WriteFile(s.path(name+".tmp"), []byte(content), 0o600); err != nil {
		return err
	}
	return os.Rename(s.path(name+".tmp"), s.path(name))
}

func (s Store) path(name string) string { return filepath.Join(s.dir, name) }
