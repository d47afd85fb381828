package hosting

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/berth/berth/coordinator/internal/dispatch"
	"github.com/berth/berth/internal/control"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/id"
	"github.com/berth/berth/internal/protocol"
)

const (
	// nodePatience is how long, past the node timeout, a start waits for a node.
	nodePatience = time.Minute
	nodeRetry    = 250 * time.Millisecond

	// maxEvictions is more than one, since another start may take the room first.
	maxEvictions = 3
)

var errNoNode = fault.Unavailable.Errorf("no node takes a new sandbox: none is connected, or all are draining, low on disk or of another protocol").After(5 * time.Second)

// A placement is a [dispatch.Node] that stands for whichever node holds a session.
type placement struct{ owner *session }

// Start attaches to the session's container, which it has made if there is none.
func (p placement) Start(ctx context.Context, sandbox protocol.SandboxID) (map[string]string, error) {
	s := p.owner.service
	deadline := time.Now().Add(s.config.NodeTimeout + nodePatience)
	var offered string // a copy whose container may have taken the id
	for full, evictions := map[string]bool{}, 0; ; {
		r, err := p.place(full)
		var attached control.Attached
		if err == nil {
			if offered != "" && offered != r.Copy {
				return nil, dispatch.ErrSpent
			}
			if attached, err = p.attach(ctx, &r, sandbox); errors.Is(err, fault.Unavailable) {
				offered = r.Copy
			}
		}
		switch {
		case errors.Is(err, fault.Exhausted):
			full[r.Node] = true
			if !r.Made && len(s.nodesWithRoom(full)) > 0 {
				continue
			}
			if evictions++; evictions > maxEvictions || !s.evict(ctx, full) {
				s.noteRoom(p.owner.ref.Tenant, false)
				return nil, err
			}
			clear(full)
		case errors.Is(err, errLost):
			return nil, dispatch.ErrSpent
		case errors.Is(err, fault.NotFound) && r.Made: // the node came back without the files
			if err := p.owner.abandon(r.Copy); err != nil {
				return nil, err
			}
		case errors.Is(err, fault.Unavailable) && time.Now().Before(deadline):
			if err := sleep(ctx, nodeRetry); err != nil {
				return nil, err
			}
		default:
			s.noteRoom(p.owner.ref.Tenant, true)
			return attached.Env, p.check(err)
		}
	}
}

// place returns the record with a node in it. A session that has no files yet
// goes where there is most room, and that is stored before the node is asked.
func (p placement) place(full map[string]bool) (record, error) {
	h := p.owner
	r, ok := h.record()
	if !ok {
		return r, errMoved
	}
	if h.service.nodeLost(r.Node) {
		if err := h.abandon(r.Copy); err != nil {
			return r, err
		}
		return p.place(full)
	}
	nodes := h.service.nodesWithRoom(full)
	switch {
	case r.Made || slices.Contains(nodes, r.Node):
		return r, nil
	case len(nodes) == 0:
		return r, errNoNode
	}
	r.Node, r.Copy = nodes[0], id.New()
	return r, h.update(func(stored *record) { stored.Node, stored.Copy = r.Node, r.Copy })
}

// nodesWithRoom returns the nodes that take new sessions, the emptiest first.
// Their heartbeats may be a second old, so only a node can say that it is full.
func (s *Service) nodesWithRoom(full map[string]bool) []string {
	nodes := s.roster.Nodes()
	maps.DeleteFunc(nodes, func(id string, n control.NodeStatus) bool { return n.Draining || full[id] })
	// Chance keeps a burst from all going to the same one.
	room := map[string]float64{}
	for id, n := range nodes {
		room[id] = float64(n.Capacity-n.Running) * (1 + rand.Float64())
	}
	return slices.SortedFunc(maps.Keys(nodes), func(a, b string) int { return cmp.Compare(room[b], room[a]) })
}

func (p placement) attach(ctx context.Context, r *record, sandbox protocol.SandboxID) (control.Attached, error) {
	h := p.owner
	spec, _, err := h.spec()
	if err != nil {
		return control.Attached{}, err
	}
	request := control.AttachRequest{SandboxRequest: control.SandboxRequest{Claim: r.claim(h.ref), Sandbox: sandbox}, Spec: spec}
	if !r.Made {
		request.Create, request.Restore = true, r.Snapshot.Name
	}
	attached, err := control.Attach.Call(ctx, h.service.config.Conn, control.NodeAddress(r.Node), request)
	if err == nil {
		err = h.noteAttachment(&terms{sandbox, r.Copy, spec})
	}
	return attached, err
}

// noteAttachment gives errLost if the copy has been abandoned. If that happens
// later, it ends the attachment.
func (h *session) noteAttachment(t *terms) error {
	h.abandoning.Lock()
	defer h.abandoning.Unlock()
	h.sandbox.terms.Store(t)
	if r, _ := h.record(); r.Copy == t.copyID && !r.safe() {
		return nil
	}
	return h.updateCopy(t.copyID, func(r *record) { r.Made, r.Saved, r.Hibernated = true, false, false })
}

// Stop removes the session's container.
func (p placement) Stop(ctx context.Context, _ protocol.SandboxID) error {
	r, ok := p.owner.record()
	if !ok || r.Node == "" || p.owner.service.nodeLost(r.Node) {
		return nil
	}
	_, err := control.Stop.Call(ctx, p.owner.service.config.Conn, control.NodeAddress(r.Node), r.claim(p.owner.ref))
	return p.check(ignore(err, fault.NotFound))
}

// Poll asks the node about the sandbox.
func (p placement) Poll(ctx context.Context, sandbox protocol.SandboxID) (control.Polled, error) {
	r, ok := p.owner.record()
	if !ok {
		return control.Polled{}, errMoved
	}
	if r.Node == "" || p.owner.service.nodeLost(r.Node) {
		return control.Polled{Gone: nodeWasLost}, p.owner.abandon(r.Copy)
	}
	request := control.SandboxRequest{Claim: r.claim(p.owner.ref), Sandbox: sandbox}
	polled, err := control.Poll.Call(ctx, p.owner.service.config.Conn, control.NodeAddress(r.Node), request)
	if err == nil && polled.Detached {
		err = p.rejoin(ctx, p.owner.sandbox.terms.Load())
	}
	return polled, p.check(err)
}

// rejoin gives the node the present spec of a sandbox, whose scripts run on.
func (p placement) rejoin(ctx context.Context, old *terms) error {
	h := p.owner
	r, ok := h.record()
	if !ok || old == nil || old.copyID != r.Copy {
		return nil
	}
	spec, _, err := h.spec()
	if err != nil {
		return err
	}
	_, err = control.Attach.Call(ctx, h.service.config.Conn, control.NodeAddress(r.Node), control.AttachRequest{
		SandboxRequest: control.SandboxRequest{Claim: r.claim(h.ref), Sandbox: old.sandbox}, Spec: spec, Rejoin: true,
	})
	if err == nil || errors.Is(err, fault.Conflict) { // or the container has ended
		h.sandbox.terms.CompareAndSwap(old, &terms{old.sandbox, old.copyID, spec})
	}
	return err
}

// check lets the session go if the node knows of a later owner.
func (p placement) check(err error) error {
	if errors.Is(err, fault.Fenced) {
		p.owner.lose()
	}
	return err
}
