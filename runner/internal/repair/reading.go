package repair

import (
	"cmp"
	"slices"
)

// What a reading pays for each unlikely thing that it assumes.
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
