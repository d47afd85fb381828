// Package ignore walks a tree as git sees it, without needing git or a
// repository. It honours .git/info/exclude, .gitignore and .ignore, in rising
// order of precedence.
//
// A walk goes depth first, through each directory in order of name. It never
// enters .git, follows no link that it finds, and opens nothing that can block.
package ignore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/berth/berth/internal/charset"
)

// maxRuleFile bounds an ignore file. A larger one is passed over.
const maxRuleFile = 1 << 20

var ruleFiles = [...]string{".git/info/exclude", ".gitignore", ".ignore"}

// An Entry is something that a walk found.
type Entry struct {
	fs.DirEntry
	Path       string // relative to the root
	Ignored    bool   // it or a directory above it is ignored, or it is a .git
	Unreadable bool   // it is a directory that could not be listed
}

// IsGit reports whether git would take name for ".git" on some file system.
func IsGit(name string) bool { return strings.EqualFold(name, ".git") }

// Walk visits all that is below dir and not ignored, except directories. Dir is
// relative to root. Rules from root down apply to what dir holds, but not to
// dir itself. Directories below dir that can't be read are passed over. An error
// from visit ends the walk and is returned.
func Walk(ctx context.Context, root, dir string, visit func(Entry) error) error {
	return walker{root: root, visit: skipDirs(visit)}.start(ctx, dir)
}

// Trace is [Walk] from the root that calls consult with the relative path of
// each directory and ignore file just before it tries to read it. While none of
// those changes, another walk would visit the same paths.
func Trace(ctx context.Context, root string, consult func(path string), visit func(Entry) error) error {
	return walker{root: root, visit: skipDirs(visit), consult: consult}.start(ctx, ".")
}

func skipDirs(visit func(Entry) error) func(Entry) error {
	return func(e Entry) error {
		if e.IsDir() {
			return nil
		}
		return visit(e)
	}
}

// WalkAll is [Walk] from the root that also visits directories, each before its
// contents, and all that is ignored. It visits a .git without entering it, and
// Open requests already have this error too. a directory for which visit returns [fs.SkipDir].
func WalkAll(ctx context.Context, root string, visit func(Entry) error) error {
	return walker{root: root, visit: visit, all: true}.start(ctx, ".")
}

type walker struct {
	root    string
	visit   func(Entry) error
	consult func(path string) // may be nil
	all     bool
}

// source returns the full name of something that the walk is about to read.
func (w walker) source(rel string) string {
	if w.consult != nil {
		w.consult(rel)
	}
	return filepath.Join(w.root, rel)
}

// A directory is a listed directory, with what it inherits from those above.
type directory struct {
	names   []string // its path from the root
	entries []fs.DirEntry
	sets    []ruleSet
	ignored bool
}

func (w walker) start(ctx context.Context, dir string) error {
	var d directory
	dir = path.Clean(dir)
	if !filepath.IsLocal(dir) {
		return fmt.Errorf("walk %s: not inside %s", dir, w.root)
	} else if dir != "." {
		d.names = strings.Split(dir, "/")
	}
	for depth := range d.names {
		for rank := range ruleFiles {
			d.sets = w.addRules(d.sets, d.names[:depth], rank)
		}
	}
	var err error
	if d.entries, err = os.ReadDir(w.source(dir)); err != nil {
		return err
	}
	return w.walk(ctx, d)
}

func (w walker) walk(ctx context.Context, d directory) error {
	for rank, file := range ruleFiles {
		first, _, _ := strings.Cut(file, "/")
		if !d.ignored && slices.ContainsFunc(d.entries, func(e fs.DirEntry) bool { return e.Name() == first }) {
			d.sets = w.addRules(d.sets, d.names, rank)
		}
	}
	names := append(slices.Clip(d.names), "")
	for _, found := range d.entries {
		if err := ctx.Err(); err != nil {
			return err
		}
		names[len(d.names)] = found.Name()
		isGit := IsGit(found.Name())
		e := Entry{DirEntry: found, Ignored: d.ignored || isGit || ignored(d.sets, names, found.IsDir())}
		if e.Ignored && !w.all {
			continue
		}
		e.Path = strings.Join(names, "/")
		child := directory{names: names, sets: d.sets, ignored: e.Ignored}
		if e.IsDir() && !isGit {
			var err error
			child.entries, err = os.ReadDir(w.source(e.Path))
			e.Unreadable = err != nil
		}
		if err := w.visit(e); errors.Is(err, fs.SkipDir) {
			continue
		} else if err != nil {
			return err
		}
		if len(child.entries) > 0 {
			if err := w.walk(ctx, child); err != nil {
				return err
			}
		}
	}
	return nil
}

// addRules returns sets with the rules of one file of a directory, if it has any.
func (w walker) addRules(sets []ruleSet, dir []string, rank int) []ruleSet {
	rules := parseRules(readRuleFile(w.source(path.Join(path.Join(dir...), ruleFiles[rank]))))
	if len(rules) == 0 {
		return sets
	}
	sets = append(slices.Clip(sets), ruleSet{rules: rules, depth: len(dir), rank: rank})
	slices.SortStableFunc(sets, func(a, b ruleSet) int { return cmp.Compare(a.rank, b.rank) })
	return sets
}

// readRuleFile returns "" for anything but a readable, regular file.
func readRuleFile(name string) string {
	f, err := os.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return ""
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() || info.Size() > maxRuleFile {
		return ""
	}
	data, err := io.ReadAll(io.LimitReader(f, maxRuleFile))
	if err != nil {
		return ""
	}
	// Patterns match the bytes of names, so only UTF-16 is converted.
	if text, enc, _ := charset.Decode(data); enc == charset.UTF16LE || enc == charset.UTF16BE {
		return text
	}
	return strings.TrimPrefix(string(data), "\ufeff")
}
