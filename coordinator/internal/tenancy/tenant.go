package tenancy

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/coordinator/internal/apitypes"
	"github.com/berth/berth/coordinator/internal/store"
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

	// The id is stored first. If a crash follows, it reserves no name and grants no access.
	if _, err := r.names.Create(ctx, rec.ID, nameKey(rec.Name)); err != nil {
		return apitypes.Tenant{}, err
	}
	if _, err := r.tenants.Create(ctx, nameKey(rec.Name), rec); errors.Is(err, fault.Conflict) {
		_ = r.names.Delete(ctx, rec.ID) // a leftover id is harmless
		return apitypes.Tenant{}, r.nameTaken(rec.Name)
	} else if err != nil {
		return apitypes.Tenant{}, err
	}
	created := rec.tenant().Public()
	created.Key = key
	return created, nil
}

func (r *Registry) nameTaken(name string) error {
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
// that is in this coordinator's cache.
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

// BeginDelete destroys a tenant's keys and secrets, and marks it so that any
// coordinator can finish the deletion. It may be repeated.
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

// A record is a tenant as it is stored.
type record struct {
	ID          string                  `json:"id"`
	Name        string                  `json:"name"`
	Created     time.Time               `json:"created"`
	Deleting    bool                    `json:"deleting,omitempty"`
	Settings    apitypes.TenantSettings `json:"settings"`
	Keys        []apiKey                `json:"keys,omitempty"`
	ProviderKey sealed                  `json:"provider_key,omitempty"`
	Secrets     []secret                `json:"secrets,omitempty"`
}

func (rec record) tenant() Tenant {
	return Tenant{
		ID: rec.ID, Name: rec.Name, Created: rec.Created, Deleting: rec.Deleting, TenantSettings: rec.Settings,
		providerKey: rec.ProviderKey, secrets: rec.Secrets,
	}
}

// nameKey returns the store key for a valid name, which is the same in any letter case.
func nameKey(name string) string { return strings.ReplaceAll(strings.ToLower(name), ".", "=") }

func noTenant() error { return fault.NotFound.Errorf("there is no such tenant") }

// orNoTenant replaces the store's NotFound error with one for a client.
func orNoTenant(err error) error {
	if errors.Is(err, fault.NotFound) {
		return noTenant()
	}
	return err
}

func (r *Registry) nameOf(ctx context.Context, id string) (string, error) {
	if name, ok := r.names.Cached(id); ok {
		return name.Value, nil
	}
	name, err := r.names.Get(ctx, id)
	return name.Value, orNoTenant(err)
}

func (r *Registry) cached(id string) (record, bool) {
	name, _ := r.names.Cached(id)
	if found, ok := r.tenants.Cached(name.Value); ok && found.Value.ID == id {
		return found.Value, true
	}
	return record{}, false
}

// fetch reads a tenant's record from the store, not from the cache.
func (r *Registry) fetch(ctx context.Context, id string) (record, error) {
	name, err := r.nameOf(ctx, id)
	if err != nil {
		return record{}, err
	}
	found, err := r.tenants.Get(ctx, name)
	if err == nil && found.Value.ID != id {
		return record{}, noTenant()
	}
	return found.Value, orNoTenant(err)
}

// checkActive returns an error unless the store has the tenant, and it is not being deleted.
func (r *Registry) checkActive(ctx context.Context, id string) error {
	rec, err := r.fetch(ctx, id)
	if err == nil && rec.Deleting {
		return noTenant()
	}
	return err
}

// edit changes the record of a tenant that is not being deleted.
func (r *Registry) edit(ctx context.Context, id string, change func(*record) error) (record, error) {
	return r.rewrite(ctx, id, func(rec *record) error {
		if rec.Deleting {
			return noTenant()
		}
		return change(rec)
	})
}

// rewrite changes a tenant's record, even while the tenant is being deleted.
func (r *Registry) rewrite(ctx context.Context, id string, change func(*record) error) (record, error) {
	name, err := r.nameOf(ctx, id)
	if err != nil {
		return record{}, err
	}
	var refusal error
	entry, err := r.tenants.Update(ctx, name, func(rec *record) error {
		refusal = noTenant()
		if rec.ID == id {
			refusal = change(rec)
		}
		return refusal
	})
	if !errors.Is(err, refusal) {
		err = orNoTenant(err)
	}
	return entry.Value, err
}

// upsert changes a value that belongs to a tenant, starting from zero if there
// is none. It leaves nothing behind if the tenant is deleted meanwhile.
func upsert[T any](ctx context.Context, r *Registry, table *store.Table[T], id, token string, change func(*T) error) error {
	key := id + "." + token
	for {
		if _, err := table.Update(ctx, key, change); !errors.Is(err, fault.NotFound) {
			return err
		}
		var value T
		if err := change(&value); err != nil {
			return err
		}
		if _, err := table.Create(ctx, key, value); errors.Is(err, fault.Conflict) {
			continue
		} else if err != nil {
			return err
		}
		// A deletion that has begun may have missed the new key. One that begins later will find it.
		err := r.checkActive(ctx, id)
		if errors.Is(err, fault.NotFound) {
			return errors.Join(err, table.Delete(ctx, key))
		}
		return err
	}
}
