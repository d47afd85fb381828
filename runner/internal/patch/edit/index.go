package edit

import (
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"
)

// A level is how loosely lines are compared.
type level int

const (
	same    level = iota
	trimmed       // without trailing white space
	dedented
	folded // with any run of white space alike, and plain quotes and dashes
	levels
)

// key returns what a level compares of a line.
func (l level) key(line string) string {
	switch l {
	case same:
		return line
	case trimmed:
		return strings.TrimRightFunc(line, unicode.IsSpace)
	case dedented:
		return strings.TrimSpace(line)
	default:
		return strings.Join(strings.Fields(strings.Map(foldRune, norm.NFC.String(line))), " ")
	}
}

func foldRune(r rune) rune {
	switch {
	case r >= '‘' && r <= '‛':
		return '\''
	case r >= '“' && r <= '‟':
		return '"'
	case r >= '‐' && r <= '―', r == '−':
		return '-'
	case r == '\u200b':
		return -1
	}
	return r
}

// An index knows where the lines that a patch mentions are in a document.
type index struct {
	level  level
	ids    map[string]int32 // by key, from 1
	lines  []int32          // the id of each line of the document, or 0
	places [][]int          // by id, in order
}

func newIndex(d *document, l level, wanted []string) *index {
	x := &index{level: l, ids: make(map[string]int32, len(wanted)), lines: make([]int32, d.len())}
	for _, line := range wanted {
		if key := l.key(line); x.ids[key] == 0 {
			x.ids[key] = int32(len(x.ids) + 1)
		}
	}
	x.places = make([][]int, len(x.ids)+1)
	for i := range x.lines {
		if id := x.ids[l.key(d.bare(i))]; id != 0 {
			x.lines[i], x.places[id] = id, append(x.places[id], i)
		}
	}
	return x
}

func (x *index) id(line string) int32 { return x.ids[x.level.key(line)] }

// find returns each place where lines start, in order. It is Knuth-Morris-Pratt
// run only around the rarest of them, so it reads no line of the document twice.
func (x *index) find(lines []string) []int {
	pattern, rarest := make([]int32, len(lines)), 0
	for i, line := range lines {
		if pattern[i] = x.id(line); len(x.places[pattern[i]]) < len(x.places[pattern[rarest]]) {
			rarest = i
		}
	}
	border := make([]int, len(pattern))
	extend := func(matched int, id int32) int {
		for matched > 0 && (matched == len(pattern) || pattern[matched] != id) {
			matched = border[matched-1]
		}
		if pattern[matched] == id {
			matched++
		}
		return matched
	}
	for i := 1; i < len(pattern); i++ {
		border[i] = extend(border[i-1], pattern[i])
	}

	var found []int
	var next, matched int
	for _, place := range x.places[pattern[rarest]] {
		start := place - rarest
		if start > next {
			next, matched = start, 0
		}
		for ; next < min(start+len(pattern), len(x.lines)); next++ {
			if matched = extend(matched, x.lines[next]); matched == len(pattern) {
				found = append(found, next+1-matched)
			}
		}
	}
	return found
}
