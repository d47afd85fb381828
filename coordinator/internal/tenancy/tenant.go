package tenancy

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"time"

	"github.com/berth/berth/coordinator/internal/apitypes"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/id"
)

var namePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$`)

// A Tenant is a customer as it was at one moment. Its lists are read-only.
type Tenant struct {
	ID       string // random, and never used again
	Name     string
	Created  time.Time
	Deleting bool
	apitypes.TenantSettings

	providerKey sealed
	secrets     []secret
}

// Public returns what a client may see.
func (t Tenant) Public() apitypes.Tenant {
	return apitypes.Tenant{Name: t.Name, Created: t.Created, TenantSettings: t.TenantSettings, HasProviderKey: t.providerKey != nil}
}

// Create adds a tenant, and returns it with its first key.
func (r *Registry) Create(ctx context.Context, spec apitypes.NewTenant) (apitypes.Tenant, error) {
	if !namePattern.MatchString(spec.Name) {
		return apitypes.Tenant{}, fault.Invalid.Errorf(
			"%.80q can't be a tenant's name: use 1 to 64 ASCII letters, digits, dots, underscores and hyphens, and start with a letter or a digit", spec.Name)
	}
	if err := r.checkSettings(spec.TenantSettings, nil); err != nil {
		return apitypes.Tenant{}, err
	}
	rec := record{ID: id.New(), Name: spec.Name, Created: r.now().UTC(), Settings: spec.TenantSettings}
	stored, key := newKey(rec.ID, firstLabel, rec.Created)
	rec.Keys = []apiKey{stored}

	// The id goes first, because without the record it blocks and opens nothing.
	if _, err := r.names.Create(ctx, rec.ID, nameKey(rec.Name)); err != nil {
		return apitypes.Tenant{}, err
	}
	if _, err := r.tenants.Create(ctx, nameKey(rec.Name), rec); errors.Is(err, fault.Conflict) {
		_ = r.names.Delete(ctx, rec.ID) // only to tidy up
		return apitypes.Tenant{}, r.taken(rec.Name)
	} else if err != nil {
		return apitypes.Tenant{}, err
	}
	created := rec.tenant().Public()
	created.Key = key
	return created, nil
}

func (r *Registry) taken(name string) error {
	if holder, _ := r.tenants.Cached(nameKey(name)); holder.Value.Deleting {
		return fault.Conflict.Errorf("the tenant %s is still being deleted: try again soon", name)
	}
	return fault.Conflict.Errorf("there is already a tenant named %s", name)
}

// ByName asks the store for the tenant with a name in any letter case, also one
// that is being deleted.
func (r *Registry) ByName(ctx context.Context, name string) (Tenant, error) {
	if namePattern.MatchString(name) {
		found, err := r.tenants.Get(ctx, nameKey(name))
		if !errors.Is(err, fault.NotFound) {
			return found.Value.tenant(), err
		}
	}
	return Tenant{}, fault.NotFound.Errorf("there is no tenant named %.80q", name)
}

// ByID returns a tenant, also one that is being deleted. It does no I/O for one
// that this coordinator has heard of.
func (r *Registry) ByID(ctx context.Context, id string) (Tenant, error) {
	if rec, ok := r.cached(id); ok {
		return rec.tenant(), nil
	}
	rec, err := r.fetch(ctx, id)
	return rec.tenant(), err
}

// List returns the tenants by name, with those that are being deleted.
func (r *Registry) List() []Tenant {
	var tenants []Tenant
	for _, entry := range r.tenants.List("") {
		tenants = append(tenants, entry.Value.tenant())
	}
	return tenants
}

// Update changes a tenant's settings, if the result is valid. change may run
// several times, each on a copy of its own.
func (r *Registry) Update(ctx context.Context, id string, change func(*apitypes.TenantSettings) error) (Tenant, error) {
	rec, err := r.edit(ctx, id, func(rec *record) error {
		held := slices.Clone(rec.Settings.AllowHosts)
		if err := change(&rec.Settings); err != nil {
			return err
		}
		return r.checkSettings(rec.Settings, held)
	})
	return rec.tenant(), err
}

// BeginDelete destroys a tenant's keys and secrets, and marks it for whoever
// finds it to finish. It may be repeated.
func (r *Registry) BeginDelete(ctx context.Context, id string) error {
	_, err := r.rewrite(ctx, id, func(rec *record) error {
		rec.Deleting, rec.Keys, rec.ProviderKey, rec.Secrets = true, nil, nil, nil
		return nil
	})
	return err
}

// FinishDelete removes the rest of a tenant, and frees its name. It may be
// repeated, and an unknown tenant is no error.
func (r *Registry) FinishDelete(ctx context.Context, id string) error {
	name, err := r.nameOf(ctx, id)
	if errors.Is(err, fault.NotFound) {
		return nil
	} else if err != nil {
		return err
	}
	if err := r.BeginDelete(ctx, id); err != nil && !errors.Is(err, fault.NotFound) {
		return err
	}
	if err := errors.Join(r.definitions.DeletePrefix(ctx, id+"."), r.meter.purge(ctx, id)); err != nil {
		return err
	}
	if err := r.tenants.DeleteIf(ctx, name, func(rec record) bool { return rec.ID == id }); err != nil {
		return err
	}
	return r.names.Delete(ctx, id)
}
