package hosting

import (
	"context"
	"errors"
	"time"

	"github.com/berth/berth/internal/control"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/rpc"
)

const (
	// ownerPatience is how long, past a lease, a request looks for an owner.
	ownerPatience = 15 * time.Second
	ownerRetry    = 100 * time.Millisecond
)

// errMoved says that a request reached a coordinator that doesn't own the session.
var errMoved = fault.Fenced.Errorf("the session has moved to another coordinator")

// alive reports whether an owner still holds its sessions.
func (s *Service) alive(owner string) bool {
	switch {
	case owner == s.id:
		return true
	case owner == "" || owner == nobody || s.config.Alone:
		return false
	}
	silence, left := s.roster.Silence(owner)
	return !left && silence < s.config.Lease
}

// ownedElsewhere reports whether another coordinator holds the session.
func (s *Service) ownedElsewhere(r *record) bool { return r.Owner != s.id && s.alive(r.Owner) }

// own returns the session in use, which the caller ends with done, and claims it
// if it is free. If another coordinator holds it, it returns that one's id.
func (s *Service) own(ctx context.Context, ref Ref) (h *session, owner string, err error) {
	r, err := s.peek(ctx, ref)
	if err != nil {
		return nil, "", err
	}
	s.mu.Lock()
	if h = s.sessions[ref]; h == nil && !s.ownedElsewhere(&r) && !s.draining() {
		h = newSession(s, ref)
		s.sessions[ref] = h
		s.background.Go(h.run)
	}
	s.mu.Unlock()
	switch {
	case h != nil:
		return h, "", h.use(ctx)
	case s.ownedElsewhere(&r):
		return nil, r.Owner, nil
	}
	return nil, "", errDraining
}

// An operation is something that only a session's owner can do. Each may be
// repeated, since it is tried again when the owner changes under it.
type operation[Req, Resp any] struct {
	method rpc.Method[addressed[Req], Resp]
	run    func(*session, context.Context, Req) (Resp, error)
}

type addressed[Req any] struct {
	Ref     Ref `json:"ref"`
	Request Req `json:"request"`
}

// forwarded serves the operations to other coordinators.
func (s *Service) forwarded() []rpc.Handler {
	return []rpc.Handler{
		awaitRecord.handler(s), expandCommand.handler(s), cancelScript.handler(s), answerApproval.handler(s),
		executeScript.handler(s), cloneRepository.handler(s), stepTransfer.handler(s),
		hibernateSession.handler(s), forkSession.handler(s),
	}
}

// do has the session's owner run the operation, wherever that is.
func (op operation[Req, Resp]) do(ctx context.Context, s *Service, ref Ref, req Req) (Resp, error) {
	var deadline time.Time
	for {
		resp, owner, err := op.here(ctx, s, ref, req)
		if owner != "" {
			resp, err = op.method.Call(ctx, s.config.Conn, control.CoordinatorAddress(owner), addressed[Req]{ref, req})
		}
		if again := errors.Is(err, fault.Fenced) || owner != "" && errors.Is(err, fault.Unavailable); !again {
			return resp, err
		}
		if deadline.IsZero() {
			deadline = time.Now().Add(s.config.Lease + ownerPatience)
		} else if time.Now().After(deadline) {
			return resp, fault.Unavailable.Errorf("%v", err).After(time.Second)
		}
		if err := sleep(ctx, ownerRetry); err != nil {
			return resp, err
		}
	}
}

// here runs the operation, unless another coordinator is the owner.
func (op operation[Req, Resp]) here(ctx context.Context, s *Service, ref Ref, req Req) (resp Resp, owner string, err error) {
	h, owner, err := s.own(ctx, ref)
	if err != nil || owner != "" {
		return resp, owner, err
	}
	defer h.done()
	if resp, err = op.run(h, ctx, req); err != nil && h.parting.Load() {
		err = errMoved
	}
	return resp, "", err
}

func (op operation[Req, Resp]) handler(s *Service) rpc.Handler {
	return op.method.Handle(func(ctx context.Context, call addressed[Req]) (Resp, error) {
		resp, owner, err := op.here(ctx, s, call.Ref, call.Request)
		if owner != "" {
			err = errMoved
		}
		return resp, err
	})
}
