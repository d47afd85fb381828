package workcopy

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
)

// attempts is how often the workspace is read, since Git gives up on a file
// that shrinks or vanishes under it.
const attempts = 5

// snapshot stores the known paths, and the unignored ones that aren't hidden. It
// returns the tree's id, and the paths that it looked for.
func (s Store) snapshot(known, hidden []string) (tree string, paths []string, err error) {
	for range attempts {
		if paths, err = s.unignored(""); err != nil {
			continue
		}
		paths = append(without(paths, hidden), known...)
		if tree, err = s.writeTree(paths); err == nil {
			break
		}
	}
	return tree, paths, err
}

// listAll returns every path but directories, and what Git keeps in them.
func listAll() ([]string, error) {
	var all []string
	err := filepath.WalkDir(".", func(path string, e fs.DirEntry, err error) error {
		switch {
		case errors.Is(err, fs.ErrNotExist), errors.Is(err, fs.ErrPermission): // Git passes over it too
		case err != nil:
			return err
		case !e.IsDir():
			all = append(all, path)
		case e.Name() == ".git", path == Staging:
			return fs.SkipDir
		}
		return nil
	})
	return all, err
}

// unignored lists the paths below dir that Git tracks or doesn't ignore, also
// in nested repositories. dir is empty, or ends with a slash.
func (s Store) unignored(dir string) ([]string, error) {
	// To an empty index, every file is new.
	others := with("GIT_INDEX_FILE", s.path("no-index"), s.git("ls-files", "-z", "--others", "--exclude-standard", "--exclude=/"+Staging))
	if mode, found, _ := lookUp(dir + ".git/info/exclude"); found && mode.IsRegular() {
		others.Args = append(others.Args, "--exclude-from=.git/info/exclude")
	}
	tracked := with("GIT_DIR", ".git", s.git("ls-files", "-z"))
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
			if found, err = s.unignored(dir + name); err != nil {
				return nil, err
			}
		}
		paths = append(paths, found...)
	}
	return paths, nil
}

// writeTree stores those of the paths that are files or links, and returns the
// tree's id. The index is kept, so that unchanged files aren't read again.
func (s Store) writeTree(paths []string) (string, error) {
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
	if err := removeLocks(s.path("index")); err != nil {
		return "", err
	}
	indexed, err := output(s.git("ls-files", "-z"))
	if err != nil {
		return "", err
	}
	if err := s.updateIndex(without(split(indexed), files), "--force-remove"); err != nil {
		return "", err
	}
	if err := s.updateIndex(files, "--add", "--remove"); err != nil {
		return "", err
	}
	return output(s.git("write-tree"))
}

func (s Store) updateIndex(paths []string, flags ...string) error {
	cmd := s.git(slices.Concat([]string{"update-index"}, flags, []string{"-z", "--stdin"})...)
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
