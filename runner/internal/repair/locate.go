package repair

import (
	"cmp"
	"slices"
	"sort"
	"strings"
)

// A search follows all readings of a script through its runs of backticks, in
// one pass, and keeps the cheapest for each state.
type search struct {
	*lexer
	runs     []run
	opening  map[int][]reading // by the run that opens their next literal
	finished []reading
}

// locate returns the literals of the one cheapest reading.
func locate(source string) ([]literal, error) {
	s := search{lexer: newLexer(source), runs: findRuns(source), opening: map[int][]reading{}}
	if c, ok := s.code(cursor{previous: ";"}); ok {
		s.resume(reading{}, c)
	}
	var live, next []reading
	for i, ticks := range s.runs {
		next = next[:0]
		for _, r := range live {
			next = s.advance(next, r, ticks)
		}
		for _, r := range s.opening[i] {
			s.tryCorrect(r)
			if (!r.tagged || s.isRaw(r)) && !s.isFence(ticks) {
				r.cost += costBroken
				next = s.advance(next, r, ticks.withoutFirst())
			}
		}
		delete(s.opening, i)
		live, next = next, live
	}
	if len(s.finished) == 0 || s.budget <= 0 {
		return nil, ErrNoRepair
	}
	best := s.finished[0]
	if best.rival > 0 {
		return nil, ambiguous(source, best.rival, "where it ends")
	}
	var literals []literal
	for l := best.done; l != nil; l = l.previous {
		literals = append(literals, *l)
	}
	slices.Reverse(literals)
	return literals, nil
}

func (s *search) isRaw(r reading) bool { return strings.HasSuffix(s.source[:r.start], "String.raw`") }

// tryCorrect follows the reading in which r's literal is as JavaScript reads it.
func (s *search) tryCorrect(r reading) {
	if end, ok := s.literal(r.start, r.tagged); ok {
		if c, ok := s.code(afterLiteral(end+1, r.open)); ok {
			r.done = &literal{start: r.start, end: end, raw: r.tagged, previous: r.done}
			s.resume(r, c)
		}
	}
}

// resume sets r aside until the literal at c, or as finished.
func (s *search) resume(r reading, c cursor) {
	r.state, r.start = state{}, c.at+1
	if c.at == len(s.source) {
		s.finished = keep(s.finished, r)
		return
	}
	r.open, r.tagged = c.open, c.tagged
	if r.tagged && !s.isRaw(r) {
		r.cost += costTag
	}
	i := sort.Search(len(s.runs), func(i int) bool { return s.runs[i].end > c.at })
	s.opening[i] = keep(s.opening[i], r)
}

// advance takes r past a run, which either ends its literal or is part of the
// text. It adds the readings in which it is text to next.
func (s *search) advance(next []reading, r reading, ticks run) []reading {
	if ticks.count == 0 {
		return keep(next, r)
	}
	var code string // what follows, if that can be the script's
	if c, ok := s.codeAfter(r, ticks); ok {
		for _, closed := range s.beforeEnd(r, ticks.withoutLast(s.source)) {
			if closed.spans == 0 {
				closed.done = &literal{start: r.start, end: ticks.end - 1, broken: true, raw: r.tagged, previous: r.done}
				s.resume(closed, c)
			}
		}
		code = s.source[ticks.end:c.at]
	}
	for _, r := range s.asText(r, ticks, code) {
		next = keep(next, r)
	}
	return next
}

func (s *search) codeAfter(r reading, ticks run) (cursor, bool) {
	if ticks.escaped || s.isFence(ticks) || hasPrefix(s.source[ticks.end:], "/") {
		return cursor{}, false
	}
	return s.code(afterLiteral(ticks.end, r.open))
}

// isFence reports whether all of a run is a Markdown fence, so that none of its
// backticks can end a literal.
func (s *search) isFence(ticks run) bool {
	return ticks.count == 3 && shapeOf(s.source, ticks, 0).startsLine
}

// beforeEnd is asText for the backticks, if any, that touch a literal's last.
func (s *search) beforeEnd(r reading, ticks run) []reading {
	if ticks.count == 0 {
		return []reading{r}
	}
	return s.asText(r, ticks, "")
}

// The cost that a reading incurs for each unlikely assumption.
const (
	costBroken = 1 // a literal needs repair
	costStray  = 2 // a backtick has no partner
	costTag    = 2 // a word before a literal is a tag

	// Text that reads as the script's own code costs as much as the reading in
	// which it is code, so that neither wins.
	costCodeInSpan = costBroken

	// margin is how much cheaper a reading must be where text reads as code.
	margin = costBroken + 2*costStray + 1
)

// maxReadings bounds the readings that are followed at once.
const maxReadings = 24

// A literal is the text between two backticks.
type literal struct {
	start, end int
	broken     bool
	raw        bool // under String.raw
	previous   *literal
}

// A reading is one way to divide the script so far into code and literals.
type reading struct {
	state
	start int      // of the text of the literal that it is in
	done  *literal // the literal before that
	cost  int
	rival int // the start of a literal that may as well end elsewhere, or 0

	// contested is the offset of the latest backtick that closed a span of prose
	// and was followed by what can only be code, or 0.
	contested int
}

// A state is what decides how a reading can go on.
type state struct {
	open   string // the script's brackets
	tagged bool
	marked bool // the literal has shown a backtick
	spans  int  // how many pairs of backticks are open in it
	prose  bool // the open pair is a span of Markdown
}

// keep adds r to readings, unless a cheaper one has the same state.
func keep(readings []reading, r reading) []reading {
	i := slices.IndexFunc(readings, func(other reading) bool { return other.state == r.state })
	if i < 0 {
		if len(readings) < maxReadings {
			return append(readings, r)
		}
		i = slices.Index(readings, slices.MaxFunc(readings, func(a, b reading) int { return a.cost - b.cost }))
	}
	winner, loser := readings[i], r
	if loser.cost < winner.cost {
		winner, loser = loser, winner
	}
	if winner.state == loser.state {
		switch at, lead := disagreement(winner, loser), loser.cost-winner.cost; {
		case lead == 0:
			winner.rival = cmp.Or(winner.rival, loser.rival, at)
			winner.contested = max(winner.contested, loser.contested)
		case lead < margin && loser.done != nil && loser.done.end == winner.contested:
			winner.rival = cmp.Or(winner.rival, at)
		}
	}
	readings[i] = winner
	return readings
}

// disagreement returns the start of the latest literal that two readings see
// differently, or 0.
func disagreement(a, b reading) int {
	switch {
	case a.start != b.start:
		return min(a.start, b.start)
	case a.done == b.done:
		return 0
	case a.done == nil || b.done == nil:
		return a.start
	case *a.done == *b.done:
		return 0
	}
	return min(a.done.start, b.done.start)
}
