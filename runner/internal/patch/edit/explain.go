package edit

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/berth/berth/runner/internal/patch/syntax"
)

// The bounds on what an error shows, and on the work to choose it.
const (
	maxPlaces  = 10
	maxShown   = 12  // lines
	maxWidth   = 200 // characters of a line
	maxRepeats = 100 // a line that is more common says nothing about a place
)

func ambiguous(what string, places []int) error {
	var list []string
	for _, at := range places[:min(len(places), maxPlaces)] {
		list = append(list, strconv.Itoa(at+1))
	}
	if len(places) > maxPlaces {
		list = append(list, "…")
	}
	return fmt.Errorf(`%s matches %d places, at lines %s; add context that only one has, or an "@@ enclosing line" anchor, or exact line numbers`,
		what, len(places), strings.Join(list, ", "))
}

func (l *locator) anchorNotFound(chain []string) error {
	return fmt.Errorf("its @@ anchor %.*q was not found; copy a line of the file after @@, or give context. The nearest lines are:%s",
		maxWidth, strings.Join(chain, " > "), l.show(l.mostAlike(chain[len(chain)-1])))
}

func (l *locator) notFound(h syntax.Hunk, old []string) error {
	if l.doc.len() == 0 {
		return errors.New("its context was not found, because the file is empty; give only + lines")
	}
	if places := l.search(old); len(places) > 0 {
		return fmt.Errorf("its context is at line %d, which is not after its @@ anchor %.*q; correct the anchor or leave it out",
			places[0]+1, maxWidth, strings.Join(h.Anchors, " > "))
	}
	if places := l.index(folded).find(old); len(places) > 0 {
		return fmt.Errorf("its context, at line %d, has lines that an earlier hunk changes; merge the two", places[0]+1)
	}
	at, differs := l.nearest(old), 0
	for differs < len(old)-1 && l.fits(old[differs:differs+1], at+differs, folded) {
		differs++
	}
	return fmt.Errorf("its context was not found; read the file again, and copy its lines exactly. The hunk expects\n        %.*s\nand the nearest lines are:%s",
		maxWidth, old[differs], l.show(at+differs))
}

// nearest returns where lines come closest to starting, which may be outside the file.
func (l *locator) nearest(lines []string) int {
	x := l.index(folded)
	votes := map[int]float64{}
	best, most := 0, 0.0
	for i, line := range lines {
		if places := x.places[x.id(line)]; len(places) <= maxRepeats && strings.TrimSpace(line) != "" {
			for _, at := range places {
				if votes[at-i] += 1 / float64(len(places)); votes[at-i] > most {
					best, most = at-i, votes[at-i]
				}
			}
		}
	}
	if most > 0 {
		return best
	}
	longest := slices.MaxFunc(lines, func(a, b string) int { return len(a) - len(b) })
	return l.mostAlike(longest) - slices.Index(lines, longest)
}

// mostAlike returns the line that shares the most pairs of bytes with want, for its length.
func (l *locator) mostAlike(want string) int {
	pair := func(s string, i int) uint16 { return uint16(s[i])<<8 | uint16(s[i+1]) }
	var wanted [1 << 16]bool
	want = strings.TrimSpace(want)
	for i := range len(want) - 1 {
		wanted[pair(want, i)] = true
	}
	best, most := 0, 0.0
	for at := range l.doc.len() {
		line, shared := strings.TrimSpace(l.doc.bare(at)), 0
		for i := range len(line) - 1 {
			if wanted[pair(line, i)] {
				shared++
			}
		}
		if score := float64(min(shared, len(want))) / float64(len(line)+len(want)+1); score > most {
			best, most = at, score
		}
	}
	return best
}

// show returns the numbered lines around one.
func (l *locator) show(at int) string {
	var b strings.Builder
	first := max(min(at-maxShown/2, l.doc.len()-maxShown), 0)
	for i := first; i < min(first+maxShown, l.doc.len()); i++ {
		fmt.Fprintf(&b, "\n%6d: %.*s", i+1, maxWidth, l.doc.bare(i))
	}
	return b.String()
}
