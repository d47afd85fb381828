package patch

import (
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/berth/berth/runner/internal/workspace"
)

// newFileMode is what a new file gets, less the umask.
const newFileMode = 0o666

// A plan is a patch that has been carried out in memory.
type plan struct{ tree }

func newPlan(ws workspace.Workspace, text string) (*plan, error) {
	p := &plan{newTree(ws)}
	if err := p.build(text); err != nil {
		return nil, fmt.Errorf("%w\nNo file was changed", err)
	}
	return p, nil
}

func (p *plan) build(text string) error {
	sections, err := Parse(text)
	if err != nil {
		return err
	}
	for i, s := range sections {
		if i > 0 && s.Commit != sections[i-1].Commit {
			for _, f := range p.order {
				f.base, f.baseOrigin, f.displaced = f.After, f.Origin, false
			}
		}
		if err := p.apply(s); err != nil {
			return err
		}
	}
	return p.check()
}

func (p *plan) apply(s Section) (err error) {
	for _, name := range []string{s.Path, s.To} {
		if strings.HasSuffix(name, "/") {
			return fmt.Errorf("%s names a directory; give the whole path of a file", name)
		}
	}
	s.Path, err = p.choose(s)
	if err != nil {
		return err
	}
	switch s.Op {
	case Add:
		return p.add(s)
	case Delete:
		return p.remove(s)
	case Move, Copy:
		return p.transfer(s)
	default:
		return p.update(s)
	}
}

// choose returns the one of a section's names that exists.
func (p *plan) choose(s Section) (string, error) {
	if len(s.Aliases) == 0 {
		return s.Path, nil
	}
	var found []string
	for _, name := range append([]string{s.Path}, s.Aliases...) {
		_, err := os.Lstat(p.ws.Abs(name))
		exists := err == nil
		if f := p.files[p.ws.Abs(name)]; f != nil {
			exists = f.After.Exists
		}
		if exists && !slices.ContainsFunc(found, func(other string) bool { return p.ws.Abs(other) == p.ws.Abs(name) }) {
			found = append(found, name)
		}
	}
	if len(found) > 1 {
		return "", fmt.Errorf(`the diff may be for %s; name the one to change in both "--- a/path" and "+++ b/path"`, strings.Join(found, " or "))
	}
	return append(found, s.Path)[0], nil
}

func (p *plan) add(s Section) error {
	f, err := p.open(s.Path)
	if err != nil {
		return err
	}
	state := workspace.State{Exists: true, Mode: newFileMode}
	if s.Mode == Symlink {
		state.Mode = fs.ModeSymlink | fs.ModePerm
	}
	// A file that is written anew keeps its mode, owner and links.
	var origin string
	if f.After.Exists && f.After.Mode.IsRegular() && !state.IsLink() && !s.Git {
		state.Mode, origin = f.After.Mode, f.Origin
	} else if f.Before.Exists && f.Before.Mode.IsRegular() && !state.IsLink() && !p.wasMoved(f) {
		state.Mode, origin = f.Before.Mode, f.Path
	}
	state, err = change(state, s)
	if err != nil {
		return err
	}
	f.overwrite(state, origin, s.Git)
	return nil
}

// wasMoved reports whether what was at f has moved to another path.
func (p *plan) wasMoved(f *file) bool {
	return f.Origin != f.Path && slices.ContainsFunc(p.order, func(g *file) bool { return g.Origin == f.Path })
}

// overwrite puts another file at f. If displace is set, a later section that moves
// f means the file that was there, as in a swap.
func (f *file) overwrite(state workspace.State, origin string, displace bool) {
	if f.After.Exists && !f.After.Mode.IsDir() {
		if displace && !f.displaced && f.base.Exists && f.Origin == f.baseOrigin {
			f.displaced = true
		}
		f.replaced = true
	}
	f.After, f.Origin, f.copyOf = state, origin, ""
}

func (p *plan) update(s Section) error {
	open := p.follow
	if s.Link {
		open = p.open
	}
	f, err := open(s.Path)
	if err != nil {
		return err
	}
	if h := s.Hunks; !f.After.Exists && len(h) == 1 && h[0].Numbered && h[0].Start == 0 &&
		!slices.ContainsFunc(h[0].Lines, func(l Line) bool { return l.Kind != Added }) {
		return p.add(s) // "@@ -0,0" with the name on both sides
	}
	if err := mustBeFile(s.Path, f.After); err != nil {
		return err
	}
	f.After, err = change(f.After, s)
	if f.After.IsLink() {
		f.Origin = "" // a link can only be made anew
	}
	return err
}

func (p *plan) remove(s Section) error {
	f, err := p.open(s.Path)
	if err != nil {
		return err
	}
	if err := mustBeFile(s.Path, f.After); err != nil {
		return err
	}
	if len(s.Hunks) > 0 {
		if left, err := applyHunks(f.After.Content, s.Hunks); err != nil {
			return fmt.Errorf("%s: %w", s.Path, err)
		} else if strings.Trim(left, "\ufeff\r\n") != "" {
			return fmt.Errorf(`%s has more lines than the patch deletes; read it again, or use "*** Delete File: %[1]s"`, s.Path)
		}
	}
	f.After, f.Origin = workspace.State{}, ""
	return nil
}

// transfer moves or copies a file.
func (p *plan) transfer(s Section) error {
	from, err := p.open(s.Path)
	if err != nil {
		return err
	}
	to, err := p.open(s.To)
	if err != nil {
		return err
	}
	if from == to {
		return p.update(s)
	}
	// In one commit, git names each source as it was before the commit.
	state, origin := from.After, from.Origin
	if from.displaced || s.Op == Copy && from.base.Exists {
		state, origin = from.base, from.baseOrigin
	}
	if err := mustBeFile(s.Path, state); err != nil {
		return err
	}
	if target, err := p.resolve(s.Path, p.ws.Abs(s.Path)); err == nil && !s.Git && target == p.ws.Abs(to.Path) {
		return fmt.Errorf("%s is a link to %s, which it can't replace; update that file and delete the link", s.Path, s.To)
	}
	state, err = change(state, s)
	if err != nil {
		return err
	}
	if s.Op == Copy || state.IsLink() && len(s.Hunks) > 0 {
		origin = ""
	}
	to.overwrite(state, origin, true)
	switch {
	case s.Op == Copy:
		to.copyOf = from.Path
	case from.displaced:
		from.displaced, from.replaced = false, false
		if from.Origin == origin {
			from.Origin = ""
		}
	default:
		from.After, from.Origin = workspace.State{}, ""
	}
	return nil
}

func mustBeFile(name string, s workspace.State) error {
	if !s.Exists {
		return fmt.Errorf(`%s: no such file; find the right name with ls or glob, or make it with "*** Add File:" or "--- /dev/null"`, name)
	} else if s.Mode.IsDir() {
		return isDirectory(name)
	}
	return nil
}

// change returns a state with a section's hunks and mode applied.
func change(state workspace.State, s Section) (workspace.State, error) {
	if edits := len(s.Hunks) > 0 || s.Mode != Unstated; edits && state.IsLink() && !s.Link {
		return state, fmt.Errorf("%s is a symbolic link to %s; change that file in a section of its own", s.Path, state.Content)
	} else if edits && !state.IsLink() && s.Link {
		return state, fmt.Errorf("%s is not a symbolic link; to make it one, delete it and add it with mode 120000", s.Path)
	}
	var err error
	state.Content, err = applyHunks(state.Content, s.Hunks)
	if err != nil {
		return state, fmt.Errorf("%s: %w", s.Path, err)
	}
	switch {
	case state.IsLink():
		if len(s.Hunks) > 0 {
			state.Content = strings.TrimSuffix(state.Content, "\n")
		}
		if state.Content == "" {
			return state, fmt.Errorf("%s: the link has no target; give it as a + line", s.Path)
		}
	case s.Mode == Regular:
		state.Mode &^= 0o111
	case s.Mode == Executable && state.Mode&0o100 == 0:
		state.Mode |= 0o100 | state.Mode&0o044>>2 // executable for whoever may read it
	}
	return state, nil
}

func (p *plan) commit() (summary string, err error) {
	changes := make([]workspace.Change, len(p.order))
	for i, f := range p.order {
		changes[i] = f.Change
	}
	if err := p.ws.Commit(changes); err != nil {
		return "", err
	}
	return strings.Join(p.summary(), "\n"), nil
}
