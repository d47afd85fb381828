package hosting

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/berth/berth/coordinator/internal/apitypes"
	"github.com/berth/berth/coordinator/internal/tenancy"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/id"
)

// Create makes a session, and clones its repository if it has one. A request, if
// it is not "", is an id that stays the same over retries.
func (s *Service) Create(ctx context.Context, tenantID string, spec apitypes.NewSession, request string) (apitypes.Session, error) {
	if s.draining() {
		return apitypes.Session{}, errDraining
	}
	tenant, err := s.tenant(ctx, tenantID)
	if err != nil {
		return apitypes.Session{}, err
	}
	choice, err := s.config.Tenants.Allowance(tenant).Narrow(spec)
	if err = cmp.Or(err, checkGit(spec.Git)); err != nil {
		return apitypes.Session{}, err
	}

	ref, now := Ref{tenantID, cmp.Or(request, id.New())}, time.Now().UTC()
	r, err := s.insert(ctx, tenant, ref, record{
		Model: choice.Model, Image: choice.Image, AllowHosts: choice.AllowHosts,
		Created: now, Updated: now, Cloning: spec.Git != nil,
	})
	if err == nil && r.Cloning {
		r, err = s.clone(ctx, ref, *spec.Git, request)
	}
	return r.public(ref), err
}

// insert stores a new record, or returns the one that an earlier try stored.
func (s *Service) insert(ctx context.Context, tenant tenancy.Tenant, ref Ref, r record) (record, error) {
	defer s.lockQuotas(tenant)()
	if _, repeated := s.records.Cached(ref.key()); !repeated {
		if err := cmp.Or(s.checkSessions(tenant), s.checkDisk(tenant)); err != nil {
			return record{}, err
		}
	}
	_, err := s.records.Create(ctx, ref.key(), r)
	if errors.Is(err, fault.Conflict) {
		return s.read(ctx, ref)
	}
	return r, err
}

// Get describes a session. It is never behind the session's events.
func (s *Service) Get(ctx context.Context, ref Ref) (apitypes.Session, error) {
	r, err := s.readSettled(ctx, ref)
	if err == nil && r.Cloning {
		err = ref.notFound()
	}
	return r.public(ref), err
}

// List returns at most limit of a tenant's sessions, newest first, from after
// the end of an earlier page.
func (s *Service) List(tenant, after string, limit int) (apitypes.SessionPage, error) {
	if after != "" && !id.Valid(after) {
		return apitypes.SessionPage{}, fault.Invalid.Errorf("after must be the next of an earlier page")
	}
	type row struct {
		position string
		apitypes.Session
	}
	var rows []row
	for _, entry := range s.recordsOf(tenant) {
		r, ref := entry.Value, refOf(entry.Key)
		position := fmt.Sprintf("%016x-%.16s", r.Created.UnixNano(), ref.Session)
		if !r.Cloning && !r.Deleting && (after == "" || position < after) {
			rows = append(rows, row{position, r.public(ref)})
		}
	}
	slices.SortFunc(rows, func(a, b row) int { return cmp.Compare(b.position, a.position) })

	page := apitypes.SessionPage{Sessions: []apitypes.Session{}}
	if limit = max(limit, 1); len(rows) > limit {
		rows, page.Next = rows[:limit], rows[limit-1].position
	}
	for _, row := range rows {
		page.Sessions = append(page.Sessions, row.Session)
	}
	return page, nil
}

// tenant returns a tenant that may still start work.
func (s *Service) tenant(ctx context.Context, id string) (tenancy.Tenant, error) {
	tenant, err := s.config.Tenants.ByID(ctx, id)
	if err == nil && tenant.Deleting {
		err = fault.NotFound.Errorf("the tenant has been deleted")
	}
	return tenant, err
}
