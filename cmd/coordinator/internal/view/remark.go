package view

import (
	"fmt"
	"strings"
	"time"

	"github.com/berth/berth/bus"
	"github.com/berth/berth/coordinator"
)

// A remark is a sentence about an event, behind a coloured mark.
type remark struct {
	style      style
	mark, text string
}

// remarkOn words the events that read the same for every agent.
func remarkOn(event coordinator.Event) (remark, bool) {
	switch e := event.(type) {
	case *coordinator.Retry:
		wait := duration(time.Duration(e.WaitMS) * time.Millisecond)
		return remark{yellow, "↻", fmt.Sprintf("Attempt %d failed, retrying in %s: %s", e.Attempt, wait, e.Error)}, true
	case *coordinator.CallRefused:
		return remark{red, "✗", "Call refused: " + e.Error}, true
	case *coordinator.Nudge:
		return remark{yellow, "→", "Nudge: " + e.Text}, true
	case *coordinator.Warning:
		return remark{yellow, "!", e.Text}, true
	case *coordinator.WorkspaceLost:
		return remark{red, "!", strings.Trim(e.Text, "[]")}, true
	case *coordinator.Egress:
		return remark{yellow, "⊘", fmt.Sprintf("Network: %s, %s", e.Host, e.Verdict)}, e.Verdict != bus.VerdictAllowed
	case *coordinator.Embedding:
		return remark{dim, "≈", "Embedded " + count(e.Tokens, "token") + " for search"}, true
	case *coordinator.Compaction:
		return remark{yellow, "≡", "Compacted " + count(e.Replaced, "message") + " into a summary"}, true
	case *coordinator.ActionPending:
		return remark{yellow, "?", "Pending: " + e.Label}, e.Kind == coordinator.ActionDecision
	case *coordinator.ActionResolved:
		// A decision's fate is shown, and a clean-up's only if it went wrong.
		text := fmt.Sprintf("%s: %s", e.Label, e.Outcome)
		if e.Error != "" {
			return remark{red, "✗", text + " (" + e.Error + ")"}, true
		}
		return remark{yellow, "→", text}, e.Outcome != coordinator.OutcomeDone
	}
	return remark{}, false
}
