package hosting

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/internal/control"
	"github.com/berth/berth/internal/fault"
)

const purgesAtOnce = 4

// Delete removes a session with its log and its files. From its first step on
// the session is gone for its tenant, and the rest happens whatever fails.
func (s *Service) Delete(ctx context.Context, ref Ref) error {
	return s.deleteIf(ctx, ref, func(*record) bool { return true })
}

func (s *Service) deleteIf(ctx context.Context, ref Ref, doomed func(*record) bool) error {
	r, err := s.update(ctx, ref, func(r *record) error {
		if !doomed(r) {
			return errUnchanged
		}
		r.Deleting, r.Owner, r.Epoch = true, s.id, r.Epoch+1
		return nil
	})
	if err != nil {
		return ignore(err, errUnchanged)
	}
	s.warn("a session is not purged yet", ref, s.purge(ctx, ref, &r))
	return nil
}

// purge removes all of a session that is being deleted, and its record last.
func (s *Service) purge(ctx context.Context, ref Ref, r *record) error {
	s.mu.Lock()
	h := s.sessions[ref]
	s.mu.Unlock()
	if h != nil {
		h.letGo()
		select {
		case <-h.gone:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if r.Node != "" && !s.nodeLost(r.Node) {
		// A node that is away finds out by its audit.
		_, err := control.Purge.Call(ctx, s.config.Conn, control.NodeAddress(r.Node), r.claim(ref))
		s.warn("a session's files are not purged yet", ref, err)
	}
	if err := errors.Join(s.events.Purge(ctx, ref.Session), s.purgeCaches(ctx, ref)); err != nil {
		return err
	}
	if r.Copy != "" || r.Snapshot.Name != "" || r.Parent != "" {
		if err := s.snapshots.Prune(ctx, ref.Tenant, ref.Session, ""); err != nil {
			return err
		}
		s.litter(ref.Tenant, 0)
	}
	return s.records.Delete(ctx, ref.key())
}

func (s *Service) purgeCaches(ctx context.Context, ref Ref) error {
	var errs []error
	for _, purge := range s.purgers {
		errs = append(errs, purge(ctx, ref))
	}
	return errors.Join(errs...)
}

// DeleteTenant removes a tenant with all that it has. Its keys stop working
// first, and the rest happens whatever fails.
func (s *Service) DeleteTenant(ctx context.Context, tenant string) error {
	if err := s.config.Tenants.BeginDelete(ctx, tenant); err != nil {
		return err
	}
	return s.purgeTenant(ctx, tenant)
}

func (s *Service) purgeTenant(ctx context.Context, tenant string) error {
	var group errgroup.Group
	group.SetLimit(purgesAtOnce)
	for _, entry := range s.recordsOf(tenant) {
		group.Go(func() error { return ignore(s.Delete(ctx, refOf(entry.Key)), fault.NotFound) })
	}
	if err := errors.Join(group.Wait(), s.purgeCaches(ctx, Ref{Tenant: tenant}), s.snapshots.PurgeTenant(ctx, tenant)); err != nil {
		return fmt.Errorf("purge the tenant: %w", err)
	}
	s.mu.Lock()
	delete(s.quotas, tenant)
	delete(s.littered, tenant)
	s.mu.Unlock()
	return s.config.Tenants.FinishDelete(ctx, tenant)
}
