package coordinator

import (
	"fmt"
	"slices"

	"github.com/berth/berth/coordinator/internal/prompt"
	"github.com/berth/berth/provider"
)

const (
	// A model that calls nothing is nudged each time, and stopped on this turn.
	maxIdleTurns = 3

	// A model that makes the same failing calls is nudged, and later stopped.
	nudgeRepeats = 3
	maxRepeats   = 5
)

// progress notices a model that is going nowhere.
type progress struct {
	idle    int             // turns in a row without a call
	failing []provider.Call // the calls of the last turn, if all failed
	repeats int             // turns in a row that made them
}

// judge takes a turn and whether any of its calls succeeded. It returns what to
// tell the model, if anything, or the error to stop with.
func (p *progress) judge(reply provider.Reply, succeeded bool) (nudge string, err error) {
	calls := reply.Message.Calls
	if len(calls) == 0 {
		return p.judgeIdle(reply)
	}
	sameCall := func(a, b provider.Call) bool { return a.Name == b.Name && a.Arguments == b.Arguments }
	switch {
	case succeeded:
		*p = progress{}
	case slices.EqualFunc(calls, p.failing, sameCall):
		*p = progress{failing: calls, repeats: p.repeats + 1}
	default:
		*p = progress{failing: calls, repeats: 1}
	}
	switch {
	case p.repeats >= maxRepeats:
		return "", fmt.Errorf("%w: it made the same failing call %d times in a row", ErrStuck, p.repeats)
	case p.repeats >= nudgeRepeats:
		return prompt.Repeating, nil
	}
	return "", nil
}

func (p *progress) judgeIdle(reply provider.Reply) (nudge string, err error) {
	switch p.idle++; {
	case p.idle >= maxIdleTurns && reply.Cut:
		return "", fmt.Errorf("%w: %d replies in a row were cut off at its limit of output tokens", ErrStuck, p.idle)
	case p.idle >= maxIdleTurns:
		return "", fmt.Errorf("%w: for %d turns it neither ran a script nor called taskComplete (to accept a plain answer, use --conversation)", ErrStuck, p.idle)
	case reply.Cut:
		return prompt.ReplyCut, nil
	}
	return prompt.Idle, nil
}
