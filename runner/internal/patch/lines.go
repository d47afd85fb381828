package patch

import (
	"slices"
	"sort"
	"strings"

	"github.com/aymanbagabas/go-udiff"
)

// lineEdits returns the edits that turn before into after. udiff gives up on
// being brief after 100 differences, so it gets only the stretches between
// lines that plainly stayed.
func lineEdits(before, after string) []udiff.Edit {
	var edits []udiff.Edit
	var last fixedLine
	for _, next := range append(fixedLines(before, after), fixedLine{len(before), len(after)}) {
		if a, b := before[last.before:next.before], after[last.after:next.after]; a != b {
			for _, e := range udiff.Lines(a, b) {
				edits = append(edits, udiff.Edit{Start: last.before + e.Start, End: last.before + e.End, New: e.New})
			}
		}
		last = next
	}
	return edits
}

// A fixedLine is where one line starts in each of two texts.
type fixedLine struct{ before, after int }

// fixedLines returns the longest run of lines that are once in each text, and
// in the same order.
func fixedLines(before, after string) []fixedLine {
	inBefore, inAfter := uniqueLines(before), uniqueLines(after)
	type link struct {
		fixedLine
		previous *link
	}
	var tails []*link // of the best run of each length
	for line := range strings.Lines(before) {
		at, ok := inAfter[line]
		if !ok || at < 0 || inBefore[line] < 0 {
			continue
		}
		l := &link{fixedLine: fixedLine{inBefore[line], at}}
		n := sort.Search(len(tails), func(i int) bool { return tails[i].after > at })
		if n > 0 {
			l.previous = tails[n-1]
		}
		if n == len(tails) {
			tails = append(tails, nil)
		}
		tails[n] = l
	}
	if len(tails) == 0 {
		return nil
	}
	var run []fixedLine
	for l := tails[len(tails)-1]; l != nil; l = l.previous {
		run = append(run, l.fixedLine)
	}
	slices.Reverse(run)
	return run
}

// uniqueLines maps each line to its offset, or to -1 if it is there twice.
func uniqueLines(text string) map[string]int {
	offsets := map[string]int{}
	offset := 0
	for line := range strings.Lines(text) {
		if _, seen := offsets[line]; seen {
			offsets[line] = -1
		} else {
			offsets[line] = offset
		}
		offset += len(line)
	}
	return offsets
}
