package workcopy

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// apply applies the patch to the workspace, all or nothing, and moves the base
// past it. Git checks a patch whole, but doesn't undo a write that fails.
func (s Store) apply() error {
	paths, err := s.stageBase()
	if err == nil {
		err = s.gitApply("--check")
	}
	var before backup
	if err == nil {
		before, err = backUp(paths)
	}
	if err != nil {
		return fmt.Errorf("nothing was changed: %w", err)
	}

	if err = s.gitApply(); err == nil {
		err = before.keepPermissions()
	}
	if err == nil {
		err = os.Rename(s.path(baseFile+".new"), s.path(baseFile))
	}
	if err == nil {
		_ = os.RemoveAll(backupDir) // what stays goes with the session
		return nil
	}
	if failure := before.restore(); failure != nil {
		return fmt.Errorf("%w; some files could not be put back: %w", err, failure)
	}
	return fmt.Errorf("nothing was changed: %w", err)
}

func (s Store) gitApply(flags ...string) error {
	_, err := output(s.git(slices.Concat([]string{"apply", "--whitespace=nowarn"}, flags, []string{patchFile})...))
	return err
}

// stageBase writes what the base will be after the patch beside the present
// one, and returns the paths that differ.
func (s Store) stageBase() ([]string, error) {
	index := s.path("next-index")
	b, err := s.loadBase()
	if err = errors.Join(err, removeLocks(index)); err != nil {
		return nil, err
	}
	// git runs a command on the index, unless one has failed.
	git := func(input string, args ...string) (out string) {
		if err == nil {
			cmd := with("GIT_INDEX_FILE", index, s.git(args...))
			cmd.Stdin = strings.NewReader(input)
			out, err = output(cmd)
		}
		return out
	}
	git("", "read-tree", b.tree)

	// The base of a hosted session's patch may hold files that are ignored here.
	patched := numstatPaths(git("", "apply", "--numstat", "-z", patchFile))
	ignored := without(patched, without(patched, b.ignored))
	git(join(ignored), "update-index", "--add", "--remove", "-z", "--stdin")

	before := git("", "write-tree")
	git("", "apply", "--cached", "--whitespace=nowarn", patchFile)
	after := git("", "write-tree")
	list := git("", "diff-tree", "-r", "-z", "--name-only", "--no-renames", before, after)
	if err != nil {
		return nil, fmt.Errorf("the patch is not a diff of this copy, or was applied before: %w", err)
	}
	return split(list), os.WriteFile(s.path(baseFile+".new"), []byte(after), 0o600)
}

// numstatPaths returns the paths of a list whose items start with two counts.
func numstatPaths(list string) []string {
	paths := split(list)
	for i, item := range paths {
		fields := strings.SplitN(item, "\t", 3)
		paths[i] = fields[len(fields)-1]
	}
	return paths
}

// A backup is how some paths, and the directories above them, were. The content
// of the files is in backupDir.
type backup struct {
	existing map[string]fs.FileMode
	missing  map[string]bool
}

func backUp(paths []string) (backup, error) {
	b := backup{existing: map[string]fs.FileMode{}, missing: map[string]bool{}}
	if err := os.RemoveAll(backupDir); err != nil {
		return b, err
	}
	for _, path := range paths {
		for p := path; p != "."; p = filepath.Dir(p) {
			if err := b.add(p); err != nil {
				return b, err
			}
		}
		if err := b.checkWritable(filepath.Dir(path)); err != nil {
			return b, err
		}
	}
	return b, nil
}

func (b backup) add(path string) error {
	if _, seen := b.existing[path]; seen {
		return nil
	}
	mode, found, err := lookUp(path)
	if err != nil || !found {
		b.missing[path] = true
		return err
	}
	b.existing[path] = mode
	if mode.IsDir() {
		return nil
	}
	saved := filepath.Join(backupDir, path)
	if err := os.MkdirAll(filepath.Dir(saved), 0o700); err != nil {
		return err
	}
	return copyTree(path, saved)
}

// checkWritable checks the directory that a change in dir would first write to.
// Git only warns when it can't delete a file.
func (b backup) checkWritable(dir string) error {
	for dir != "." && !b.existing[dir].IsDir() {
		dir = filepath.Dir(dir)
	}
	if err := unix.Access(dir, unix.W_OK); err != nil {
		return fmt.Errorf("write in the directory %s: %w", dir, err)
	}
	return nil
}

// keepPermissions gives files back what Git, which knows only whether they are
// executable, has taken or added: a private file must stay private.
func (b backup) keepPermissions() error {
	for path, old := range b.existing {
		now, found, err := lookUp(path)
		if err != nil {
			return err
		}
		if !found || !now.IsRegular() || !old.IsRegular() {
			continue
		}
		mode := old.Perm()
		switch was, is := old&0o100 != 0, now&0o100 != 0; {
		case is && !was:
			mode |= mode & 0o444 >> 2 // whoever may read may run
		case was && !is:
			mode &^= 0o111
		}
		if err := os.Chmod(path, mode); err != nil {
			return err
		}
	}
	return nil
}

// restore removes what is new, from the leaves up, and puts back the rest.
func (b backup) restore() error {
	var errs []error
	paths := slices.Sorted(maps.Keys(b.existing))
	all := slices.AppendSeq(slices.Clone(paths), maps.Keys(b.missing))
	slices.Sort(all)
	for _, path := range slices.Backward(all) {
		if now, found, _ := lookUp(path); found && (!now.IsDir() || !b.existing[path].IsDir()) {
			errs = append(errs, os.Remove(path))
		}
	}
	for _, path := range paths {
		if mode := b.existing[path]; mode.IsDir() {
			errs = append(errs, os.MkdirAll(path, mode.Perm()))
		} else {
			errs = append(errs, copyTree(filepath.Join(backupDir, path), path))
		}
	}
	return errors.Join(errs...)
}
