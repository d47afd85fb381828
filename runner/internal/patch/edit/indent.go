package edit

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/berth/berth/runner/internal/patch/syntax"
)

// An indentPair is the indentation of one matched line, on both sides.
type indentPair struct{ hunk, file string }

// indentOf returns a line's indentation, and whether anything follows it.
func indentOf(line string) (string, bool) {
	rest := strings.TrimLeftFunc(line, unicode.IsSpace)
	return line[:len(line)-len(rest)], rest != ""
}

// reindent returns a hunk that starts at line at, with its added lines indented
// as the text indents the lines that it matched.
func (d *document) reindent(h syntax.Hunk, at int) (syntax.Hunk, error) {
	var pairs []indentPair
	var differs int // the first line whose indentation does, from 1
	var removes bool
	for _, line := range h.Lines {
		if line.Kind == syntax.Added {
			continue
		}
		if indent, ok := indentOf(bare(line.Text)); ok {
			have, _ := indentOf(d.bare(at))
			pairs, removes = append(pairs, indentPair{indent, have}), removes || line.Kind == syntax.Removed
			if differs == 0 && have != indent {
				differs = at + 1
			}
		}
		at++
	}
	if differs == 0 {
		return h, nil
	}

	convert := byExample(pairs)
	// Context alone that is one space short has more likely lost its marker.
	if s, ok := shiftOf(pairs); ok && (removes || s != shift{add: " "}) {
		convert = s.apply
	}
	h.Lines = slices.Clone(h.Lines)
	for i, line := range h.Lines {
		indent, ok := indentOf(line.Text)
		if line.Kind != syntax.Added || !ok {
			continue
		}
		converted, ok := convert(indent)
		if !ok {
			return h, fmt.Errorf("it is indented differently from line %d, %.100q, so it is unclear how to indent %.100q; "+
				"send it again with the file's own tabs and spaces", differs, d.bare(differs-1), line.Text)
		}
		h.Lines[i].Text = converted + line.Text[len(indent):]
	}
	return h, nil
}

// A shift adds to the start of an indentation, or cuts from it.
type shift struct{ add, cut string }

func (s shift) apply(indent string) (string, bool) {
	rest, ok := strings.CutPrefix(indent, s.cut)
	return s.add + rest, ok
}

// shiftOf returns the one shift that explains all pairs, if there is one.
func shiftOf(pairs []indentPair) (shift, bool) {
	var s shift
	if add, ok := strings.CutSuffix(pairs[0].file, pairs[0].hunk); ok {
		s.add = add
	} else if cut, ok := strings.CutSuffix(pairs[0].hunk, pairs[0].file); ok {
		s.cut = cut
	}
	return s, !slices.ContainsFunc(pairs, func(p indentPair) bool {
		shifted, ok := s.apply(p.hunk)
		return !ok || shifted != p.file
	})
}

// byExample converts an indentation as the matched lines that have it agree. One
// that only the file's side has is right as it is.
func byExample(pairs []indentPair) func(string) (string, bool) {
	meant, disputed := map[string]string{}, map[string]bool{}
	for _, p := range pairs {
		if file, seen := meant[p.hunk]; seen && file != p.file {
			disputed[p.hunk] = true
		}
		meant[p.hunk] = p.file
	}
	for _, p := range pairs {
		if _, seen := meant[p.file]; !seen {
			meant[p.file] = p.file
		}
	}
	return func(indent string) (string, bool) {
		file, ok := meant[indent]
		return file, ok && !disputed[indent]
	}
}
