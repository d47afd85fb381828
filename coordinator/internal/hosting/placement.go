package hosting

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/berth/berth/bus"
	"github.com/berth/berth/internal/control"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/id"
)

const (
	// nodePatience is how long a start waits for a node that doesn't answer.
	nodePatience = time.Minute
	nodeRetry    = 250 * time.Millisecond
)

var errNoNode = fault.Unavailable.Errorf("no node is connected to run a sandbox on").After(5 * time.Second)

// A placement is a [dispatch.Node] that stands for whichever node holds a session.
type placement struct {
	owner *session
	spec  control.Spec
}

// Start attaches to the session's container, which it has made if there is none.
func (p placement) Start(ctx context.Context, sandbox bus.SandboxID) (map[string]string, error) {
	s := p.owner.service
	deadline := time.Now().Add(nodePatience)
	for full := map[string]bool{}; ; {
		r, err := p.place(full)
		var attached control.Attached
		if err == nil {
			attached, err = p.attach(ctx, &r, sandbox)
		}
		switch {
		case errors.Is(err, fault.Exhausted):
			full[r.Node] = true
			if !r.Made && len(s.nodesWithRoom(full)) > 0 {
				continue
			} else if !s.evict(ctx, full) {
				return nil, err
			}
			clear(full)
		case errors.Is(err, fault.Unavailable) && !errors.Is(err, errNoNode) && time.Now().Before(deadline):
			if err := sleep(ctx, nodeRetry); err != nil {
				return nil, err
			}
		default:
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

func (p placement) attach(ctx context.Context, r *record, sandbox bus.SandboxID) (control.Attached, error) {
	h := p.owner
	attached, err := control.Attach.Call(ctx, h.service.config.Conn, control.NodeAddress(r.Node), control.AttachRequest{
		SandboxRequest: control.SandboxRequest{Claim: r.claim(h.ref), Sandbox: sandbox}, Spec: p.spec, Create: !r.Made,
	})
	if errors.Is(err, fault.NotFound) {
		return attached, fault.Conflict.Errorf("node %s no longer has the session's files", r.Node)
	} else if err == nil && !r.Made {
		err = h.update(func(stored *record) { stored.Made = true })
	}
	return attached, err
}

// Stop removes the session's container.
func (p placement) Stop(ctx context.Context, _ bus.SandboxID) error {
	r, ok := p.owner.record()
	if !ok || r.Node == "" {
		return nil
	}
	_, err := control.Stop.Call(ctx, p.owner.service.config.Conn, control.NodeAddress(r.Node), r.claim(p.owner.ref))
	return p.check(ignore(err, fault.NotFound))
}

// Poll asks the node about the sandbox.
func (p placement) Poll(ctx context.Context, sandbox bus.SandboxID) (control.Polled, error) {
	r, ok := p.owner.record()
	if !ok {
		return control.Polled{}, errMoved
	}
	request := control.SandboxRequest{Claim: r.claim(p.owner.ref), Sandbox: sandbox}
	polled, err := control.Poll.Call(ctx, p.owner.service.config.Conn, control.NodeAddress(r.Node), request)
	return polled, p.check(err)
}

// check lets the session go if the node knows of a later owner.
func (p placement) check(err error) error {
	if errors.Is(err, fault.Fenced) {
		p.owner.lose()
	}
	return err
}
