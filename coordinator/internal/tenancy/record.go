package tenancy

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/berth/berth/coordinator/internal/apitypes"
	"github.com/berth/berth/coordinator/internal/store"
	"github.com/berth/berth/internal/fault"
)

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

// nameKey returns the one token that all the letter cases of a valid name share.
func nameKey(name string) string { return strings.ReplaceAll(strings.ToLower(name), ".", "=") }

func noTenant() error { return fault.NotFound.Errorf("there is no such tenant") }

// orNoTenant words the store's NotFound for a client.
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

// fetch asks the store.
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

// active asks the store whether a tenant exists and is not being deleted.
func (r *Registry) active(ctx context.Context, id string) error {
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

func (r *Registry) rewrite(ctx context.Context, id string, change func(*record) error) (record, error) {
	name, err := r.nameOf(ctx, id)
	if err != nil {
		return record{}, err
	}
	var refusal error
	entry, err := r.tenants.Update(ctx, name, func(rec *record) error {
		if refusal = noTenant(); rec.ID == id {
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
		// Either a deletion has begun by now, or it will find the key.
		err := r.active(ctx, id)
		if errors.Is(err, fault.NotFound) {
			return errors.Join(err, table.Delete(ctx, key))
		}
		return err
	}
}
