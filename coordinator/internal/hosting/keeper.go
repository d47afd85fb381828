package hosting

import (
	"context"
	"time"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/internal/prompt"
)

// moveRetry is the wait after a session has failed to leave its node.
const moveRetry = 5 * time.Second

// A keeper is a session's [coordinator.Keeper]. Its caller holds the turn.
type keeper struct{ *session }

// Save fails while a loss is untold, so that no task ends on work that is gone.
func (k keeper) Save(ctx context.Context) error {
	err := k.save(ctx)
	if err == nil && k.untoldLoss() != nil {
		return errLost
	}
	return err
}

// Check moves a task off a node that is leaving, and tells of that or of a loss.
func (k keeper) Check(ctx context.Context) coordinator.Event {
	var news coordinator.Event
	r, _ := k.record()
	if r.Running && k.service.nodeLeaving(r.Node) && len(k.service.nodesWithRoom(nil)) > 0 && k.move(ctx) {
		news = &coordinator.Nudge{Text: prompt.Moved}
	}
	if loss := k.untoldLoss(); loss != nil {
		event, err := k.describe(loss)
		if err != nil {
			k.letGo() // the next owner tells it
			return nil
		}
		news = event
	}
	if news != nil && r.Running {
		k.awaitSandbox(ctx)
	}
	return news
}

func (s *Service) nodeLeaving(node string) bool { return node != "" && s.roster.Leaving(node) }

// move takes the session off its node, and reports whether that worked.
func (h *session) move(ctx context.Context) bool {
	if time.Since(h.moveFailed) < moveRetry {
		return false
	}
	err := h.leaveNode(ctx, func(*record) {})
	if err != nil {
		h.moveFailed = time.Now()
	}
	h.service.warn("a session could not leave its node", h.ref, err)
	return err == nil
}

// needsCare reports whether an idle session has a loss to log or a node to leave.
func (h *session) needsCare(r *record) bool {
	return h.untoldLoss() != nil || h.service.nodeLeaving(r.Node) && time.Since(h.moveFailed) >= moveRetry
}

// care does what needsCare found.
func (h *session) care() error {
	if err := h.takeTurn(h.life); err != nil {
		return err
	}
	defer func() { <-h.turn }()
	if r, _ := h.record(); h.service.nodeLeaving(r.Node) {
		h.move(h.life)
	}
	return h.reportLoss(h.life)
}
