package files

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/berth/berth/internal/helper"
	"github.com/berth/berth/internal/ignore"
)

const maxGlobMatches = 100_000

// Glob returns the sorted paths of the files and directories that match a
// pattern, absolute if it is. Wildcards match names that start with a dot, but
// enter neither .git nor links to directories. Ignore files don't apply.
func (w Workspace) Glob(ctx context.Context, args helper.GlobArgs) ([]string, error) {
	return w.glob(ctx, args.Pattern, maxGlobMatches)
}

func (w Workspace) glob(ctx context.Context, pattern string, limit int) ([]string, error) {
	if pattern == "" {
		return nil, errors.New(`the pattern is empty; give one such as "**/*.go"`)
	}
	base, rest := doublestar.SplitPattern(pattern)
	tree := globFS{ctx: ctx, dir: w.Abs(base), enterGit: slices.ContainsFunc(strings.Split(rest, "/"), ignore.IsGit)}
	found := map[string]struct{}{}
	err := doublestar.GlobWalk(tree, rest, func(path string, _ fs.DirEntry) error {
		if path != "." && path != "" {
			found[filepath.Join(base, path)] = struct{}{}
		}
		if len(found) > limit {
			return fmt.Errorf("%s matches more than %d paths; name a directory or an extension to narrow it", pattern, limit)
		}
		return nil
	}, doublestar.WithNoFollow())
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if len(found) == 0 {
		// A path such as app/[id]/page.tsx stands for itself.
		if _, err := os.Lstat(w.Abs(pattern)); err == nil {
			return []string{filepath.Clean(pattern)}, nil
		}
	}
	if errors.Is(err, doublestar.ErrBadPattern) {
		return nil, fmt.Errorf("%s is not a valid pattern; close each [ and {, or put a backslash before it", pattern)
	} else if err != nil {
		return nil, err
	}
	paths := slices.AppendSeq(make([]string, 0, len(found)), maps.Keys(found))
	slices.Sort(paths)
	return paths, nil
}

// globFS is the tree as wildcards see it. Unlike [os.DirFS] it takes any name,
// opens only directories, and is empty once its context ends.
type globFS struct {
	ctx      context.Context
	dir      string
	enterGit bool // the pattern names .git
}

func (globFS) Open(string) (fs.File, error) { return nil, errors.ErrUnsupported }

func (g globFS) Stat(name string) (fs.FileInfo, error) {
	return os.Stat(filepath.Join(g.dir, name))
}

func (g globFS) ReadDir(name string) ([]fs.DirEntry, error) {
	if err := g.ctx.Err(); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(filepath.Join(g.dir, name))
	for i, e := range entries {
		if !g.enterGit && ignore.IsGit(e.Name()) {
			entries[i] = closedDir{e}
		}
	}
	return entries, err
}

// A closedDir can be matched, but not entered.
type closedDir struct{ fs.DirEntry }

func (closedDir) IsDir() bool { return false }
