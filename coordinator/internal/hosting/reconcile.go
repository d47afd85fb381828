package hosting

import (
	"context"
	"errors"
	"time"

	"github.com/berth/berth/internal/control"
	"github.com/berth/berth/internal/fault"
)

const (
	reconcileInterval = time.Second

	// maxChores bounds the takeovers and purges under way.
	maxChores = 32

	// cloneTime is how long an unfinished session waits for its request to be repeated.
	cloneTime = 5 * time.Minute
)

// reconcile does what the records call for and nobody is doing. Every
// coordinator looks at them all, and compare-and-set picks one.
func (s *Service) reconcile() {
	for {
		tenants := map[string]bool{}
		for _, tenant := range s.config.Tenants.List() {
			if tenants[tenant.ID] = true; tenant.Deleting {
				s.chore(Ref{Tenant: tenant.ID}, func(ctx context.Context) error { return s.purgeTenant(ctx, tenant.ID) })
			} else if s.collectionDue(tenant.ID) {
				s.chore(Ref{Tenant: tenant.ID}, func(ctx context.Context) error { return s.collect(ctx, tenant.ID) })
			}
		}
		for _, entry := range s.records.List("") {
			if ref := refOf(entry.Key); tenants[ref.Tenant] || entry.Value.Deleting {
				s.tend(ref, &entry.Value)
			} else {
				s.chore(ref, func(ctx context.Context) error { return s.deleteOrphan(ctx, ref) })
			}
		}
		for _, h := range s.owned() {
			h.enforce()
		}
		if sleep(s.accepting, reconcileInterval) != nil {
			return
		}
	}
}

// tend starts whatever one session needs.
func (s *Service) tend(ref Ref, r *record) {
	switch {
	case s.ownedElsewhere(r):
	case r.Deleting:
		s.chore(ref, func(ctx context.Context) error { return s.purge(ctx, ref, r) })
	case s.expired(r):
		s.chore(ref, func(ctx context.Context) error { return s.deleteIf(ctx, ref, s.expired) })
	case s.owns(ref):
		if s.nodeLeaving(r.Node) || s.stranded(r) {
			s.recordChanged(ref.key())
		}
	case r.Owner == "" && r.safe() && s.stranded(r):
		s.chore(ref, func(ctx context.Context) error { return s.forgetCopy(ctx, ref, r.Copy) })
	case r.Owner != "" || r.busy() || s.nodeLeaving(r.Node) || s.stranded(r):
		s.chore(ref, func(ctx context.Context) error {
			h, _, err := s.own(ctx, ref)
			if h != nil && err == nil {
				h.done()
			}
			return ignore(err, fault.Fenced)
		})
	}
}

// forgetCopy gives up the copy of an unused session whose snapshot has it all.
func (s *Service) forgetCopy(ctx context.Context, ref Ref, copyID string) error {
	_, err := s.update(ctx, ref, func(r *record) error {
		if r.Owner != "" || r.Copy != copyID || !r.safe() {
			return errUnchanged
		}
		r.leaveNode()
		return nil
	})
	return ignore(err, errUnchanged)
}

func (s *Service) owns(ref Ref) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sessions[ref] != nil
}

func (s *Service) expired(r *record) bool {
	keep := s.config.Retention
	if r.Cloning {
		keep = cloneTime
	}
	return keep > 0 && r.Owner == "" && !r.busy() && time.Since(r.Updated) > keep
}

// deleteOrphan deletes a session that was made while its tenant was being deleted.
func (s *Service) deleteOrphan(ctx context.Context, ref Ref) error {
	if _, err := s.config.Tenants.ByID(ctx, ref.Tenant); !errors.Is(err, fault.NotFound) {
		return err
	}
	return s.Delete(ctx, ref)
}

// chore runs work in the background, unless there is too much of that or some
// for the same session. Whatever is left undone comes up again.
func (s *Service) chore(ref Ref, work func(context.Context) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, running := s.chores[ref.key()]; running || len(s.chores) >= maxChores || s.draining() {
		return
	}
	s.chores[ref.key()] = struct{}{}
	s.background.Go(func() {
		s.warn("upkeep failed, and will be tried again", ref, ignore(work(s.life), fault.NotFound))
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.chores, ref.key())
	})
}

// audit tells a node which of its copies and containers are strays.
func (s *Service) audit(ctx context.Context, request control.AuditRequest) (control.Audited, error) {
	verdict := control.Audited{Installation: s.config.Store.Installation()}
	for _, held := range request.Volumes {
		ref := Ref{held.Tenant, held.Session}
		r, err := s.peek(ctx, ref)
		// Only the leader's word is good enough to remove something.
		if err == nil && (r.Copy != held.ID || r.Owner == "") {
			r, err = s.read(ctx, ref)
		}
		switch {
		case err != nil && !errors.Is(err, fault.NotFound):
			return control.Audited{}, err
		case err != nil || r.Copy != held.ID:
			verdict.Stale = append(verdict.Stale, held.ID)
		case r.Owner == "":
			verdict.Unowned = append(verdict.Unowned, held.ID)
		}
	}
	return verdict, nil
}
