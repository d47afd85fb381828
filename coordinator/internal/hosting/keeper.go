package hosting

import (
	"context"
	"time"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/internal/durable"
	"github.com/berth/berth/coordinator/internal/prompt"
)

// moveRetry is the wait after a session has failed to leave its node.
const moveRetry = 5 * time.Second

// A keeper is a session as its agent sees it. Its caller holds the turn.
type keeper struct {
	*session
	hasMail bool
}

var (
	_ durable.Workspace = keeper{}
	_ durable.Inbox     = keeper{}
)

func (keeper) Persistent() bool { return true }

func (k keeper) Execute(ctx context.Context, job coordinator.Job) (coordinator.Result, error) {
	return k.sandbox.Execute(ctx, job)
}

func (k keeper) Adopt(ctx context.Context, job coordinator.Job) (coordinator.Result, error) {
	return k.sandbox.Adopt(ctx, job)
}

func (k keeper) JobID() string {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.work.job
}

func (k keeper) NextMessage(taken int) (string, bool) {
	if !k.hasMail {
		return "", false
	}
	r, _ := k.record()
	return r.Mail.next(taken)
}

// Save fails while a loss is untold, so that no task ends on work that is gone.
func (k keeper) Save(ctx context.Context) error {
	err := k.save(ctx)
	if err == nil && k.untoldLoss() != nil {
		return errLost
	}
	return err
}

// Check moves a task off a node that is leaving, and tells of that or of a loss.
func (k keeper) Check(ctx context.Context, leaving func()) coordinator.Event {
	var news coordinator.Event
	if r, _ := k.record(); r.Running && k.shouldMove(&r) && k.service.hasRoom() {
		if leaving(); k.move(ctx) {
			news = &coordinator.Nudge{Text: prompt.Moved}
		}
	}
	err := k.sandbox.dropIfLost()
	if loss := k.untoldLoss(); err == nil && loss != nil {
		news, err = k.describe(loss)
	}
	if err != nil {
		k.letGo() // the next owner tells it
		return nil
	}
	return news
}

func (s *Service) nodeLeaving(node string) bool { return node != "" && s.roster.Leaving(node) }

// stranded reports whether a session's node is lost, and another could take it.
// With no other, nothing is gained by giving up files that may yet come back.
func (s *Service) stranded(r *record) bool {
	return s.nodeLost(r.Node) && len(s.nodesWithRoom(nil)) > 0
}

// hasRoom reports whether some node can start a container at once.
func (s *Service) hasRoom() bool {
	for _, node := range s.roster.Nodes() {
		if !node.Draining && node.Running < node.Capacity {
			return true
		}
	}
	return false
}

func (h *session) shouldMove(r *record) bool {
	return h.service.nodeLeaving(r.Node) && time.Since(h.moveFailed) >= moveRetry && !h.transferring()
}

// move takes the session off its node, and reports whether that worked.
func (h *session) move(ctx context.Context) bool {
	err := h.leaveNode(ctx, func(*record) {})
	if err != nil {
		h.moveFailed = time.Now()
	}
	h.service.warn("a session could not leave its node", h.ref, err)
	return err == nil
}

// needsCare reports whether an idle session has a node to leave or a loss to log.
func (h *session) needsCare(r *record) bool {
	return h.untoldLoss() != nil || h.shouldMove(r) || h.service.stranded(r)
}

// care does what needsCare found.
func (h *session) care() error {
	if err := h.takeTurn(h.life); err != nil {
		return err
	}
	defer func() { <-h.turn }()
	if r, _ := h.record(); h.shouldMove(&r) {
		h.move(h.life)
	}
	if err := h.sandbox.dropIfLost(); err != nil {
		return err
	}
	return h.reportLoss(h.life)
}
