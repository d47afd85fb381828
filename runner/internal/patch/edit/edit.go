// Package edit finds where hunks belong in a text, and applies them.
//
// Lines that a hunk does not change keep every byte. New lines take the encoding
// of the text and the ending of their neighbours, unless the hunk is an exact
// diff, whose endings are meant. They are indented to fit the lines that matched.
package edit

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/berth/berth/runner/internal/patch/syntax"
)

// A splice replaces the lines from start up to end.
type splice struct {
	start, end int
	text       string
	hunk       int
}

// Apply returns content with the hunks applied. Each hunk is matched against
// content as it is given. An error starts with the hunk's number, if it has one.
func Apply(content string, hunks []syntax.Hunk) (string, error) {
	if len(hunks) == 0 {
		return content, nil
	}
	doc, err := newDocument(content, hunks)
	if err != nil {
		return "", err
	}
	loc := newLocator(doc, hunks)
	var splices []splice
	for i, h := range hunks {
		at, err := loc.locate(h)
		if err == nil {
			h, err = doc.reindent(h, at)
		}
		if err == nil {
			splices, err = doc.appendSplices(splices, i+1, h, at)
		}
		if err != nil {
			return "", fmt.Errorf("hunk %d: %w", i+1, err)
		}
	}
	return doc.render(splices)
}

// appendSplices adds a splice for each run of changes in a hunk that starts at line at.
func (d *document) appendSplices(splices []splice, number int, h syntax.Hunk, at int) ([]splice, error) {
	exact := d.isExact(h, at)
	// A file without a final newline stays so, unless the hunk knows of it.
	unended := d.text != "" && !strings.HasSuffix(d.text, "\n") &&
		!slices.ContainsFunc(h.Lines, func(l syntax.Line) bool { return l.NoEOL })

	for lines := h.Lines; len(lines) > 0; {
		if lines[0].Kind == syntax.Context {
			lines, at = lines[1:], at+1
			continue
		}
		s := splice{start: at, hunk: number}
		var added []syntax.Line
		for ; len(lines) > 0 && lines[0].Kind != syntax.Context; lines = lines[1:] {
			if lines[0].Kind == syntax.Added {
				added = append(added, lines[0])
			} else {
				at++
			}
		}
		s.end = at
		if exact && s.start == 0 {
			// The hunk says whether a byte order mark comes first, and if it is
			// context, that the mark stays with its line.
			d.markMoves, d.markDropped = s.end == 0, s.end > 0
		}
		var b strings.Builder
		for i, line := range added {
			text, ending := line.Text, "\n"
			if !exact {
				// A line takes the ending of the one that it replaces or follows.
				text, ending = strings.TrimSuffix(text, "\r"), d.ending(min(s.start+i, s.end-1))
				if s.start+i == 0 && d.bom != "" {
					text = strings.TrimPrefix(text, bom)
				}
			}
			if i == len(added)-1 && s.end == d.len() && (line.NoEOL || unended) {
				ending = ""
			}
			text, err := d.encodeLine(text)
			if err != nil {
				return nil, err
			}
			b.WriteString(text)
			b.WriteString(ending)
		}
		s.text = b.String()
		splices = append(splices, s)
	}
	return splices, nil
}

// isExact reports whether h is a true diff of the text, down to its line endings.
func (d *document) isExact(h syntax.Hunk, at int) bool {
	if d.text == "" && d.bom == "" {
		return true
	}
	if !h.Counted {
		return false
	}
	var seen, seenEnding bool
	for _, line := range h.Lines {
		if line.Kind == syntax.Added {
			continue
		}
		have, ended := strings.CutSuffix(d.line(at), "\n")
		if at == 0 {
			have = d.bom + have
		}
		if have != line.Text || ended == line.NoEOL {
			return false
		}
		seen, seenEnding, at = true, seenEnding || ended, at+1
	}
	return seenEnding || seen && d.len() == 1
}

func (d *document) render(splices []splice) (string, error) {
	slices.SortStableFunc(splices, func(a, b splice) int { return cmp.Or(a.start-b.start, a.end-b.end) })
	size := len(d.bom) + len(d.text)
	for _, s := range splices {
		size += len(s.text)
	}
	var b strings.Builder
	b.Grow(size)
	var open bool // the last line written has no ending
	write := func(text string) {
		if text == "" {
			return
		}
		if open {
			b.WriteString(d.ending(d.len()))
		}
		b.WriteString(text)
		open = !strings.HasSuffix(text, "\n")
	}
	if !d.markMoves && !d.markDropped {
		b.WriteString(d.bom)
	}
	var last splice
	for _, s := range splices {
		if s.start < last.end {
			return "", fmt.Errorf("hunk %d: it changes line %d, as hunk %d does; merge the two", s.hunk, s.start+1, last.hunk)
		}
		write(d.text[d.starts[last.end]:d.starts[s.start]])
		write(s.text)
		if d.markMoves && s.end == 0 {
			b.WriteString(d.bom)
		}
		last = s
	}
	write(d.text[d.starts[last.end]:])
	return d.encode(b.String())
}
