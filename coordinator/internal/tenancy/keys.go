package tenancy

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"regexp"
	"slices"
	"time"

	"github.com/berth/berth/coordinator/internal/apitypes"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/id"
)

const (
	maxKeys  = 100
	maxLabel = 200

	firstLabel = "first"
	adminOwner = "admin" // can't be a tenant's id
	adminEntry = "key"
)

// keyPattern matches a key, which names its owner and has 130 random bits.
var keyPattern = regexp.MustCompile(`^berth_([a-z0-9]{1,64})_[A-Z2-7]{26,64}$`)

func generateKey(owner string) string { return "berth_" + owner + "_" + rand.Text() }

// A digest is the SHA-256 of a key.
type digest []byte

func hash(key string) digest {
	sum := sha256.Sum256([]byte(key))
	return sum[:]
}

func (d digest) equal(other digest) bool { return subtle.ConstantTimeCompare(d, other) == 1 }

// An apiKey is a key as it is stored.
type apiKey struct {
	ID      string    `json:"id"`
	Label   string    `json:"label"`
	Created time.Time `json:"created"`
	Hash    digest    `json:"sha256"`
}

func newKey(tenant, label string, now time.Time) (stored apiKey, key string) {
	key = generateKey(tenant)
	return apiKey{ID: id.New(), Label: label, Created: now, Hash: hash(key)}, key
}

func (k apiKey) public() apitypes.Key {
	return apitypes.Key{ID: k.ID, Label: k.Label, Created: k.Created}
}

func (rec record) accepts(d digest) bool {
	return slices.ContainsFunc(rec.Keys, func(k apiKey) bool { return k.Hash.equal(d) })
}

// A Principal is the owner of a key.
type Principal struct {
	Admin  bool
	Tenant Tenant // zero for the admin
}

// EnsureAdminKey makes an admin key and returns it, unless one is configured or
// has been made before. Then it returns "".
func (r *Registry) EnsureAdminKey(ctx context.Context) (fresh string, err error) {
	if r.adminKey != nil {
		return "", nil
	}
	fresh = generateKey(adminOwner)
	if _, err := r.admin.Create(ctx, adminEntry, hash(fresh)); errors.Is(err, fault.Conflict) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	return fresh, nil
}

// Authenticate returns the owner of a key, or [fault.Unauthorized]. It asks the
// store only about a key that is well formed and not cached, which another
// coordinator may just have made.
func (r *Registry) Authenticate(ctx context.Context, key string) (who Principal, err error) {
	var known bool
	switch d, match := hash(key), keyPattern.FindStringSubmatch(key); {
	case r.adminKey.equal(d):
		who.Admin, known = true, true
	case match == nil:
	case match[1] != adminOwner:
		who.Tenant, known, err = r.tenantWith(ctx, match[1], d)
	case r.adminKey == nil:
		who.Admin = true
		known, err = r.adminHas(ctx, d)
	}
	switch {
	case known:
		return who, nil
	case err != nil && !errors.Is(err, fault.NotFound):
		return Principal{}, err
	}
	return Principal{}, fault.Unauthorized.Errorf("the API key is wrong, or has been revoked")
}

func (r *Registry) tenantWith(ctx context.Context, id string, d digest) (Tenant, bool, error) {
	if rec, _ := r.cached(id); rec.accepts(d) {
		return rec.tenant(), true, nil
	}
	rec, err := r.fetch(ctx, id)
	return rec.tenant(), err == nil && rec.accepts(d), err
}

func (r *Registry) adminHas(ctx context.Context, d digest) (bool, error) {
	if stored, _ := r.admin.Cached(adminEntry); stored.Value.equal(d) {
		return true, nil
	}
	stored, err := r.admin.Get(ctx, adminEntry)
	return err == nil && stored.Value.equal(d), err
}

// CreateKey gives a tenant another key, which is shown only this once.
func (r *Registry) CreateKey(ctx context.Context, id, label string) (apitypes.Key, error) {
	label = trim(label)
	if !isLine(label, maxLabel) {
		return apitypes.Key{}, fault.Invalid.Errorf("a key's label must be one line of text, of %d bytes at most", maxLabel)
	}
	stored, key := newKey(id, label, r.now().UTC())
	_, err := r.edit(ctx, id, func(rec *record) error {
		rec.Keys = append(rec.Keys, stored)
		if len(rec.Keys) > maxKeys {
			return fault.Conflict.Errorf("a tenant may have %d keys at most: revoke one first", maxKeys)
		}
		return nil
	})
	if err != nil {
		return apitypes.Key{}, err
	}
	created := stored.public()
	created.Key = key
	return created, nil
}

// Keys describes a tenant's keys, oldest first.
func (r *Registry) Keys(ctx context.Context, id string) ([]apitypes.Key, error) {
	rec, err := r.fetch(ctx, id)
	if err != nil {
		return nil, err
	}
	keys := []apitypes.Key{}
	for _, k := range rec.Keys {
		keys = append(keys, k.public())
	}
	return keys, nil
}

// RevokeKey disables a key: at once on this coordinator, and on others as soon as
// their caches have the change. An unknown one is [fault.NotFound].
func (r *Registry) RevokeKey(ctx context.Context, id, keyID string) error {
	_, err := r.edit(ctx, id, func(rec *record) error {
		i := slices.IndexFunc(rec.Keys, func(k apiKey) bool { return k.ID == keyID })
		if i < 0 {
			return fault.NotFound.Errorf("the tenant has no key with that id")
		}
		rec.Keys = slices.Delete(rec.Keys, i, i+1)
		return nil
	})
	return err
}
