package edit

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/berth/berth/runner/internal/patch/syntax"
)

// A locator places the hunks of one file, in their order. Lines count from 0.
type locator struct {
	doc     *document
	wanted  []string       // every line and anchor that the hunks look for
	indexes [levels]*index // built when first needed
	removed []bool         // by line: an earlier hunk removes it
	cursor  int            // the line after the last hunk's last change
	drift   int            // how far the last numbered hunk was from its numbers
}

func newLocator(doc *document, hunks []syntax.Hunk) *locator {
	l := &locator{doc: doc, removed: make([]bool, doc.len())}
	for _, h := range hunks {
		l.wanted = append(append(l.wanted, oldSide(h)...), h.Anchors...)
	}
	return l
}

func (l *locator) index(at level) *index {
	if l.indexes[at] == nil {
		l.indexes[at] = newIndex(l.doc, at, l.wanted)
	}
	return l.indexes[at]
}

// locate returns the line where a hunk starts.
func (l *locator) locate(h syntax.Hunk) (int, error) {
	old := oldSide(h)
	places, err := l.candidates(h, old)
	switch {
	case err != nil:
		return 0, err
	case len(places) == 0:
		return 0, l.notFound(h, old)
	case len(places) > 1:
		return 0, ambiguous("its context", places)
	}
	at := places[0]
	if h.Numbered {
		l.drift = at - h.Start
	}
	l.cursor = at + len(old) // for a hunk that is all context
	next := at
	for _, line := range h.Lines {
		if line.Kind != syntax.Added {
			l.removed[next] = l.removed[next] || line.Kind == syntax.Removed
			next++
		}
		if line.Kind != syntax.Context {
			l.cursor = next
		}
	}
	return at, nil
}

// candidates returns the places that nothing in the hunk decides between.
func (l *locator) candidates(h syntax.Hunk, old []string) ([]int, error) {
	if len(old) == 0 {
		return l.insertionPoint(h)
	}
	if end := l.doc.len() - len(old); h.AtEnd && l.fits(old, end, folded) {
		return []int{end}, nil
	}
	if h.Numbered {
		return l.byNumber(h, old), nil
	}
	if anchors := l.anchors(h.Anchors); len(anchors) > 0 {
		return l.byAnchor(anchors, old), nil
	}
	return l.fromCursor(l.search(old)), nil
}

func (l *locator) insertionPoint(h syntax.Hunk) ([]int, error) {
	switch at := h.Start + l.drift; {
	case l.doc.len() == 0:
		return []int{0}, nil
	case h.Numbered && (h.Counted || len(h.Anchors) == 0):
		if at < 0 || at > l.doc.len() {
			return nil, fmt.Errorf("it adds lines after line %d, but the file has %d; give it some context", at, l.doc.len())
		}
		return []int{at}, nil
	case len(h.Anchors) == 0:
		return []int{l.doc.len()}, nil
	}
	switch anchors := l.anchors(h.Anchors); {
	case len(anchors) == 0:
		return nil, l.anchorNotFound(h.Anchors)
	case h.AtEnd:
		return []int{l.doc.len()}, nil
	case len(anchors) > 1:
		return nil, ambiguous("its @@ anchor", anchors)
	default:
		return []int{anchors[0] + 1}, nil
	}
}

// fits reports whether lines are at a place.
func (l *locator) fits(lines []string, at int, how level) bool {
	if at < 0 || at+len(lines) > l.doc.len() {
		return false
	}
	for i, line := range lines {
		if have := l.doc.bare(at + i); have != line && how.key(have) != how.key(line) {
			return false
		}
	}
	return true
}

// matches returns the places of lines, but for those that an earlier hunk took.
func (l *locator) matches(lines []string, how level) []int {
	taken, next := -1, 0 // the last removed line before next
	return slices.DeleteFunc(l.index(how).find(lines), func(at int) bool {
		for next = max(next, at); next < at+len(lines); next++ {
			if l.removed[next] {
				taken = next
			}
		}
		return taken >= at
	})
}

// search returns the matches at the strictest level that has any.
func (l *locator) search(lines []string) []int {
	for how := range levels {
		if places := l.matches(lines, how); len(places) > 0 {
			return places
		}
	}
	return nil
}

// fromCursor prefers the places after the last hunk, since hunks come in order.
func (l *locator) fromCursor(places []int) []int {
	if i, _ := slices.BinarySearch(places, l.cursor); i < len(places) {
		return places[i:]
	}
	return places
}

func (l *locator) byNumber(h syntax.Hunk, old []string) []int {
	stated := func(how level) []int {
		return slices.DeleteFunc(union([]int{h.Start, h.Start + l.drift}), func(at int) bool { return !l.fits(old, at, how) })
	}
	if places := stated(trimmed); len(places) > 0 {
		return places
	}
	places := l.search(old)
	if loose := stated(folded); len(loose) > 0 {
		if slices.Contains(places, loose[0]) {
			return loose
		}
		return union(places, loose) // the numbers say one place, and the text another
	}
	if len(places) < 2 {
		return places
	}
	if anchored := l.byAnchor(l.anchors(h.Anchors), old); len(anchored) == 1 {
		return anchored
	}
	// Numbers that are off still decide, if one place is far nearer than the rest.
	distance := func(at int) int { return max(at-h.Start-l.drift, h.Start+l.drift-at) }
	nearest := slices.SortedFunc(slices.Values(places), func(a, b int) int { return cmp.Compare(distance(a), distance(b)) })
	if 2*distance(nearest[0]) < distance(nearest[1]) {
		return nearest[:1]
	}
	return places
}

// byAnchor returns the first match after each anchor. A loose match in the block
// that an anchor opens beats a strict one beyond it.
func (l *locator) byAnchor(anchors []int, old []string) []int {
	if len(anchors) == 0 {
		return nil
	}
	var all []int
	for how := range levels {
		places := firstFrom(l.matches(old, how), anchors, 1-len(old))
		if len(places) > 0 && (len(anchors) > 1 || l.inBlock(anchors[0], places[0])) {
			return places
		}
		all = union(all, places)
	}
	return all
}

// inBlock reports whether all lines between an anchor and a place are indented under it.
func (l *locator) inBlock(anchor, at int) bool {
	indent := func(line string) int { return len(line) - len(strings.TrimLeft(line, " \t")) }
	outer := indent(l.doc.bare(anchor))
	for i := anchor + 1; i < at; i++ {
		if line := l.doc.bare(i); indent(line) <= outer && indent(line) < len(line) {
			return false
		}
	}
	return true
}

// anchors returns the lines that a chain of anchors may lead to.
func (l *locator) anchors(chain []string) []int {
	var places []int
	for i, anchor := range chain {
		if lines := l.anchorLines(anchor); i == 0 {
			places = l.fromCursor(lines)
		} else {
			places = firstFrom(lines, places, 1)
		}
	}
	return places
}

// anchorLines returns the lines that are an anchor, or else those that contain it.
func (l *locator) anchorLines(anchor string) []int {
	if x := l.index(dedented); len(x.places[x.id(anchor)]) > 0 {
		return x.places[x.id(anchor)]
	}
	var places []int
	text := l.doc.text
	for from := 0; ; {
		i := strings.Index(text[from:], anchor)
		if i < 0 {
			break
		}
		start, end := from+i, from+i+len(anchor)
		if !splitsWord(text, start) && !splitsWord(text, end) {
			next, _ := slices.BinarySearch(l.doc.starts, start+1)
			places = append(places, next-1)
		}
		from = end
	}
	if len(places) > 0 {
		return slices.Compact(places)
	}
	x := l.index(folded)
	return x.places[x.id(anchor)]
}

func splitsWord(text string, i int) bool {
	inWord := func(r rune, _ int) bool { return r == '_' || unicode.IsLetter(r) || unicode.IsDigit(r) }
	return inWord(utf8.DecodeLastRuneInString(text[:i])) && inWord(utf8.DecodeRuneInString(text[i:]))
}

// firstFrom returns, for each of starts, the first of places at or after start+offset.
func firstFrom(places, starts []int, offset int) []int {
	var firsts []int
	for _, start := range starts {
		if i, _ := slices.BinarySearch(places, start+offset); i < len(places) {
			firsts = append(firsts, places[i])
		}
	}
	return slices.Compact(firsts)
}

func union(sets ...[]int) []int {
	all := slices.Concat(sets...)
	slices.Sort(all)
	return slices.Compact(all)
}
