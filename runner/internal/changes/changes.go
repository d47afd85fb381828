// Package changes finds what happened to a workspace since it was marked. It
// needs neither git nor a repository.
package changes

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/internal/helper"
	"github.com/berth/berth/internal/ignore"
)

// maxListed bounds each list in a result.
const maxListed = 1000

// Mark records the workspace at root in stateFile, replacing an earlier mark.
func Mark(ctx context.Context, root, stateFile string) error {
	m := mark{Time: time.Now().UnixNano(), Root: inode(root), Files: map[string]record{}, Unseen: pathSet{}, Git: map[string]digest{}}
	budget := int64(hashBudget)
	err := ignore.WalkAll(ctx, root, func(e ignore.Entry) error {
		abs := filepath.Join(root, e.Path)
		if repo, ok := repositoryOf(root, e); ok {
			m.Git[repo] = gitDigest(ctx, filepath.Join(root, repo))
		} else if e.Unreadable {
			m.Git[e.Path] = ""
		}
		switch {
		case ignore.IsGit(e.Name()):
		case e.Ignored || e.Unreadable:
			m.Unseen.add(e.Path)
		case !e.IsDir():
			r, err := stat(abs)
			if err != nil {
				m.Unseen.add(e.Path)
				break
			}
			if cost := max(r.Size, minHashCost); r.Size <= maxHashed && cost <= budget {
				budget -= cost
				r.Sum = hashFile(abs, r.Mode)
			}
			m.Files[e.Path] = r
		}
		return nil
	})
	if err == nil {
		err = m.save(stateFile)
	}
	if err == nil {
		err = awaitFileClock(ctx, m.Time)
	}
	if err != nil {
		return fmt.Errorf("mark the workspace: %w", err)
	}
	return nil
}

// Since compares the workspace at root with the mark in stateFile.
//
// Ignored files are left out, unless they were not ignored at the mark. A file
// that has stopped being ignored counts as added if it was touched since.
func Since(ctx context.Context, root, stateFile string) (helper.Changes, error) {
	m, err := load(stateFile)
	if err != nil {
		return helper.Changes{}, err
	}
	if m.Root != inode(root) {
		return helper.Changes{}, errors.New("changes are unknown: the task began in another directory")
	}
	result := helper.Changes{Files: []helper.Change{}}
	report := func(path, change string) {
		result.Files = append(result.Files, helper.Change{Path: path, Change: change})
	}
	unreadable := pathSet{}
	err = ignore.WalkAll(ctx, root, func(e ignore.Entry) error {
		abs := filepath.Join(root, e.Path)
		if repo, ok := m.suspect(ctx, root, e); ok && len(result.Git) < maxListed {
			result.Git = append(result.Git, repo)
		}
		switch {
		case ignore.IsGit(e.Name()):
		case e.Unreadable:
			unreadable.add(e.Path)
		case !e.IsDir():
			if change := m.compare(e, abs); change != "" {
				report(e.Path, change)
			}
			delete(m.Files, e.Path)
		}
		return nil
	})
	if err = errors.Join(err, ctx.Err()); err != nil {
		return helper.Changes{}, fmt.Errorf("compare the workspace with its mark: %w", err)
	}
	for file := range m.Files {
		if !unreadable.covers(path.Dir(file)) {
			report(file, "deleted")
		}
	}
	slices.Sort(result.Git)
	slices.SortFunc(result.Files, func(a, b helper.Change) int { return strings.Compare(a.Path, b.Path) })
	if len(result.Files) > maxListed {
		result.Files, result.More = result.Files[:maxListed], len(result.Files)-maxListed
	}
	return result, nil
}

// suspect returns the repository that e shows to be new or reconfigured. A
// directory that can no longer be listed counts too, since Git can still use
// one inside it.
func (m mark) suspect(ctx context.Context, root string, e ignore.Entry) (string, bool) {
	repo, ok := repositoryOf(root, e)
	if !ok {
		_, known := m.Git[e.Path]
		return e.Path, e.Unreadable && !known
	}
	old, known := m.Git[repo]
	return repo, !known || old != gitDigest(ctx, filepath.Join(root, repo))
}

// compare says what happened to a file that exists now, or "" if nothing did.
func (m mark) compare(e ignore.Entry, abs string) string {
	old, known := m.Files[e.Path]
	if !known && e.Ignored {
		return ""
	}
	now, err := stat(abs)
	switch {
	case known && errors.Is(err, fs.ErrNotExist):
		return "deleted"
	case err != nil:
		return ""
	case known && old.differs(now, abs):
		return "modified"
	case !known && (now.Changed >= m.Time || !m.Unseen.covers(e.Path)):
		return "added"
	}
	return ""
}

// A pathSet holds paths that each stand for all that is below them too.
type pathSet map[string]bool

func (s pathSet) add(p string) {
	if !s.covers(p) {
		s[p] = true
	}
}

func (s pathSet) covers(p string) bool {
	for !s[p] {
		i := strings.LastIndexByte(p, '/')
		if i < 0 {
			return false
		}
		p = p[:i]
	}
	return true
}
