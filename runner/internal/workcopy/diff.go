package workcopy

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/berth/berth/internal/size"
)

// markBase takes the workspace, as it is, for the base.
func markBase() error {
	if err := createStore(); err != nil {
		return err
	}
	paths, err := unignored("")
	if err != nil {
		return err
	}
	tree, err := writeTree(paths)
	if err != nil {
		return err
	}

	// If a rule goes, the files that it hid must not pass for new ones.
	var all []string
	err = filepath.WalkDir(".", func(path string, e fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case !e.IsDir():
			all = append(all, path)
		case e.Name() == ".git":
			return fs.SkipDir
		}
		return nil
	})
	if err != nil {
		return err
	}
	return errors.Join(
		os.WriteFile(ignoredFile, []byte(join(without(all, paths))), 0o600),
		os.WriteFile(baseFile, []byte(tree), 0o600))
}

// diff stores the patch from the base to the workspace.
func diff(limit int64) error {
	base, err := loadBase()
	if err != nil {
		return err
	}
	known, err := output(git("ls-tree", "-r", "-z", "--name-only", base))
	if err != nil {
		return err
	}
	ignored, err := os.ReadFile(ignoredFile)
	if err != nil {
		return err
	}
	paths, err := unignored("")
	if err != nil {
		return err
	}
	tree, err := writeTree(append(split(known), without(paths, split(string(ignored)))...))
	if err != nil {
		return err
	}
	return writePatch(base, tree, limit)
}

func writePatch(from, to string, limit int64) error {
	patch, err := os.Create(patchFile)
	if err != nil {
		return err
	}
	cmd := git("diff-tree", "-r", "--binary", "--full-index", "--no-renames", from, to)
	cmd.Stderr = os.Stderr
	out, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return errors.Join(err, patch.Close())
	}
	n, err := io.Copy(patch, io.LimitReader(out, limit+1))
	out.Close() // which ends Git, if it has more to say
	err = errors.Join(err, cmd.Wait(), patch.Close())
	if n > limit {
		return fmt.Errorf("it is over the limit of %s: remove large new files from the copy, or name them in .gitignore", size.Format(limit))
	}
	return err
}

// unignored lists the paths below dir that Git tracks or doesn't ignore, also
// in nested repositories. dir is empty, or ends with a slash.
func unignored(dir string) ([]string, error) {
	// To an empty index, every file is new.
	others := with("GIT_INDEX_FILE", storeDir+"/no-index", git("ls-files", "-z", "--others", "--exclude-standard"))
	if mode, found, _ := lookUp(dir + ".git/info/exclude"); found && mode.IsRegular() {
		others.Args = append(others.Args, "--exclude-from=.git/info/exclude")
	}
	tracked := with("GIT_DIR", ".git", git("ls-files", "-z"))
	others.Dir, tracked.Dir = dir, dir
	list, err := output(others)
	if err != nil {
		return nil, err
	}
	if more, err := output(tracked); err == nil { // or else there is no repository here
		list += more
	}

	var paths []string
	for _, name := range split(list) {
		found := []string{dir + name}
		if strings.HasSuffix(name, "/") {
			if found, err = unignored(dir + name); err != nil {
				return nil, err
			}
		}
		paths = append(paths, found...)
	}
	return paths, nil
}

// writeTree stores those of the paths that are files or links, and returns the
// tree's id. The index is kept, so that unchanged files aren't read again.
func writeTree(paths []string) (string, error) {
	var files []string
	for _, path := range slices.Compact(slices.Sorted(slices.Values(paths))) {
		if !filepath.IsLocal(path) {
			continue // an index can say anything
		}
		mode, found, err := lookUp(path)
		if err != nil {
			return "", err
		}
		if found && patchable(mode) {
			files = append(files, path)
		}
	}
	if err := removeLocks(storeDir + "/index"); err != nil {
		return "", err
	}
	indexed, err := output(git("ls-files", "-z"))
	if err != nil {
		return "", err
	}
	if err := updateIndex(without(split(indexed), files), "--force-remove"); err != nil {
		return "", err
	}
	if err := updateIndex(files, "--add", "--remove"); err != nil {
		return "", err
	}
	return output(git("write-tree"))
}

func updateIndex(paths []string, flags ...string) error {
	cmd := git(slices.Concat([]string{"update-index"}, flags, []string{"-z", "--stdin"})...)
	cmd.Stdin = strings.NewReader(join(paths))
	_, err := output(cmd)
	return err
}

// without returns the paths that are not among others.
func without(paths, others []string) []string {
	drop := make(map[string]bool, len(others))
	for _, path := range others {
		drop[path] = true
	}
	return slices.DeleteFunc(slices.Clone(paths), func(path string) bool { return drop[path] })
}
