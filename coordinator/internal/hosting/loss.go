package hosting

import (
	"context"
	"slices"
	"strings"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/internal/prompt"
	"github.com/berth/berth/internal/plain"
)

// The event lists this many lost scripts, and the model sees the start of some.
const (
	maxLostJobs    = 1000
	maxLostScripts = 30
	maxExcerpt     = 160
)

// A loss is the unsaved work of a copy that was abandoned.
type loss struct {
	unsaved
	Node string `json:"node"`
	Seq  uint64 `json:"seq"` // the log's last event at the time

	// Snapshot is the one that the session went back to. It may have another by the time the loss is told.
	Snapshot savepoint `json:"snapshot,omitzero"`
}

// nodeLost reports whether a node has been silent for too long to wait for.
func (s *Service) nodeLost(node string) bool {
	if node == "" || s.config.Alone {
		return false
	}
	silence, _ := s.roster.Silence(node)
	return silence >= s.config.NodeTimeout
}

// nodeHeard reports whether the session has a node that has been heard lately.
func (h *session) nodeHeard() bool {
	r, _ := h.record()
	_, heard := h.service.roster.Nodes()[r.Node]
	return heard
}

// abandon gives a copy up for good, unless that has been done. The session goes
// on from its snapshot, and its node, should it come back, purges the copy.
func (h *session) abandon(copyID string) error {
	if copyID == "" {
		return nil
	}
	h.abandoning.Lock()
	defer h.abandoning.Unlock()
	if h.parting.Load() {
		return errMoved
	}
	var lost *loss
	state := h.log.state()
	err := h.update(func(r *record) {
		if lost = nil; r.Copy != copyID {
			return
		}
		if !r.safe() {
			lost = &loss{r.Unsaved, r.Node, state.seq, r.Snapshot}
			if earlier := r.Loss; earlier != nil && earlier.Seq >= state.lastLoss {
				lost.unsaved = unsaved{earlier.After, append(earlier.Uploads, lost.Uploads...), earlier.More + lost.More}
				lost.Snapshot = earlier.Snapshot
			}
			r.Loss, r.Unsaved = lost, unsaved{After: state.seq}
		}
		r.leaveNode()
	})
	if err != nil {
		h.lose() // the write may yet land, and the next owner's claim settles that
		return err
	}
	h.sandbox.forsake(copyID)
	if lost != nil {
		h.service.metrics.losses.Inc()
		h.service.config.Log.Warn("a session's node is lost", "session", h.ref.Session, "node", lost.Node)
	}
	return nil
}

// untoldLoss returns the loss that the log does not have yet, or nil. It waits
// for one that is being stored.
func (h *session) untoldLoss() *loss {
	h.abandoning.Lock()
	defer h.abandoning.Unlock()
	r, _ := h.record()
	if r.Loss == nil || h.log.state().lastLoss > r.Loss.Seq {
		return nil
	}
	return r.Loss
}

// reportLoss logs a loss between tasks. The caller holds the turn.
func (h *session) reportLoss(ctx context.Context) error {
	if h.untoldLoss() == nil {
		return nil
	}
	agent, err := h.scriptAgent()
	if err != nil {
		return err
	}
	return h.catchUp(ctx, agent)
}

// catchUp has an agent without an inbox record what has happened outside it: the
// results of the last owner's scripts, and a loss.
func (h *session) catchUp(ctx context.Context, agent *coordinator.Agent) error {
	_, err := h.broadcast(agent.Send(ctx, ""))
	return ignore(err, coordinator.ErrNoPrompt)
}

// describe works out from the log what a loss took.
func (h *session) describe(l *loss) (*coordinator.WorkspaceLost, error) {
	event := &coordinator.WorkspaceLost{
		Node: l.Node, Snapshot: l.Snapshot.Seq, Jobs: []string{}, Uploads: append([]string{}, l.Uploads...), More: l.More,
	}
	told := prompt.Loss{Snapshot: l.Snapshot.Name != "", Time: l.Snapshot.Time, Uploads: l.Uploads, More: l.More}
	scripts, err := h.lostScripts(l)
	if err != nil {
		return nil, err
	}
	for i, script := range scripts[:min(len(scripts), maxLostJobs)] {
		if event.Jobs = append(event.Jobs, script.job); i < maxLostScripts {
			told.Scripts = append(told.Scripts, script.excerpt)
		}
	}
	event.More += len(scripts) - len(event.Jobs)
	told.More += len(scripts) - len(told.Scripts)
	event.Text = prompt.Lost(told)
	return event, nil
}

type lostScript struct{ job, excerpt string }

// lostScripts returns the scripts that a loss took, without those that it kept from running.
func (h *session) lostScripts(l *loss) (scripts []lostScript, err error) {
	for reader := h.service.events.Read(h.ref.Session, l.After); reader.After() < h.log.state().seq; {
		entry, _, err := reader.Next(h.life)
		if err != nil {
			return nil, err
		}
		event, err := coordinator.UnmarshalEvent(entry.JSON)
		if err != nil {
			return nil, err
		}
		if start, ok := event.(*coordinator.ScriptStart); ok && entry.Seq <= l.Seq {
			scripts = append(scripts, lostScript{start.Job, excerpt(start.Script)})
		} else if end, ok := event.(*coordinator.ScriptResult); ok && end.Status == coordinator.StatusInterrupted && end.Output == notRunLost {
			scripts = slices.DeleteFunc(scripts, func(s lostScript) bool { return s.job == end.Job })
		}
	}
	return scripts, nil
}

func excerpt(script string) string {
	line := plain.Line(strings.Join(strings.Fields(plain.Head(script, 4*maxExcerpt)), " "))
	if len(line) > maxExcerpt {
		return plain.Head(line, maxExcerpt) + "…"
	}
	return line
}
