package hosting

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/berth/berth/coordinator/internal/apitypes"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/id"
	"github.com/berth/berth/internal/snapshot"
)

// Fork makes an independent session from the history and the files of an idle one.
func (s *Service) Fork(ctx context.Context, ref Ref, request string) (apitypes.Session, error) {
	if _, err := s.visible(ctx, ref); err != nil {
		return apitypes.Session{}, err
	}
	return forkSession.do(ctx, s, ref, cmp.Or(request, id.New()))
}

var forkSession = operation[string, apitypes.Session]{"fork", (*session).fork}

// fork makes the session named child, which stays hidden until it is whole.
func (h *session) fork(ctx context.Context, child string) (apitypes.Session, error) {
	s, ref := h.service, Ref{h.ref.Tenant, child}
	if r, err := s.read(ctx, ref); err == nil && !r.Cloning {
		return r.public(ref), nil
	}
	if err := h.admit(ctx); err != nil {
		return apitypes.Session{}, err
	}
	defer func() { <-h.turn }()
	tenant, err := s.tenant(ctx, ref.Tenant)
	if err != nil {
		return apitypes.Session{}, err
	}
	parent, _ := h.record()
	now := time.Now().UTC()
	if _, err := s.insert(ctx, tenant, ref, record{
		Model: parent.Model, Image: parent.Image, AllowHosts: parent.AllowHosts, Title: parent.Title,
		Parent: h.ref.Session, Created: now, Updated: now, Cloning: true,
	}); err != nil {
		return apitypes.Session{}, err
	}

	r, err := h.copyTo(ctx, ref)
	if err != nil && h.life.Err() == nil && !errors.Is(err, fault.Fenced) {
		s.warn("an unfinished fork was not deleted", ref, s.deleteIf(h.life, ref, func(r *record) bool { return r.Cloning }))
	}
	return r.public(ref), err
}

// copyTo fills a hidden session, and shows it. Each try has an epoch of its own,
// which fences the earlier ones out.
func (h *session) copyTo(ctx context.Context, ref Ref) (record, error) {
	s := h.service
	if err := ignore(h.save(ctx), errLost); err != nil {
		return record{}, err
	}
	if err := h.reportLoss(ctx); err != nil {
		return record{}, err
	}
	claimed, err := s.update(ctx, ref, func(r *record) error {
		if !r.Cloning {
			return errMoved // to a try that has succeeded, which the next one finds
		}
		r.Epoch, r.Updated = r.Epoch+1, time.Now().UTC()
		return nil
	})
	if err != nil {
		return record{}, err
	}

	parent, _ := h.record()
	state, saved := h.log.state(), parent.Snapshot
	if saved.Name != "" {
		saved.Name = snapshotName(claimed.Epoch, 0)
		from := snapshot.ID{Tenant: ref.Tenant, Session: h.ref.Session, Name: parent.Snapshot.Name}
		if err := s.snapshots.Link(ctx, from, snapshot.ID{Tenant: ref.Tenant, Session: ref.Session, Name: saved.Name}); err != nil {
			return record{}, err
		}
	}
	log, err := s.events.Take(ctx, ref.Session, claimed.Epoch)
	if err == nil {
		err = log.Fill(ctx, h.ref.Session, state.seq)
	}
	if err != nil {
		return record{}, err
	}
	return s.update(ctx, ref, func(r *record) error {
		if r.Epoch != claimed.Epoch || h.life.Err() != nil {
			return errMoved
		}
		r.Cloning, r.LastStatus, r.Mail = false, parent.LastStatus, mail{Taken: state.said}
		r.LogSize = h.log.Size()
		r.Snapshot, r.Unsaved = saved, unsaved{After: state.seq}
		return nil
	})
}
