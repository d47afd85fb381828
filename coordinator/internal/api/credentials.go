package api

import (
	"context"
	"net/http"
	"strings"

	"github.com/berth/berth/coordinator/internal/apitypes"
	"github.com/berth/berth/internal/fault"
)

type (
	newKey struct {
		Label string `json:"label,omitempty"`
	}
	keyList struct {
		Keys []apitypes.Key `json:"keys"`
	}
	providerKey struct {
		Key string `json:"key"`
	}
	secretList struct {
		Secrets []apitypes.Secret `json:"secrets"`
	}

	createKeyInput struct {
		TenantPath
		Body newKey
	}
	revokeKeyInput struct {
		TenantPath
		Key string `path:"key" doc:"The key's id."`
	}
	providerKeyInput struct {
		TenantPath
		Body providerKey
	}
	secretInput struct {
		NamedPath
		Body apitypes.Secret
	}
)

func (a *API) addCredentialRoutes() {
	const keys, provider, secrets = tenantRoot + "/keys", tenantRoot + "/provider-key", tenantRoot + "/secrets"
	add(a, route{pattern: "POST " + keys, name: "create-key", summary: "Create an API key", access: ownerKey, status: http.StatusCreated}, a.createKey)
	add(a, route{pattern: "GET " + keys, name: "list-keys", summary: "List API keys", access: ownerKey}, a.listKeys)
	add(a, route{pattern: "DELETE " + keys + "/{key}", name: "revoke-key", summary: "Revoke an API key", access: ownerKey}, a.revokeKey)
	add(a, route{pattern: "PUT " + provider, name: "put-provider-key", summary: "Store a key for the model provider", access: ownerKey}, a.putProviderKey)
	add(a, route{pattern: "DELETE " + provider, name: "delete-provider-key", summary: "Delete the key for the model provider", access: ownerKey}, a.deleteProviderKey)
	add(a, route{pattern: "GET " + secrets, name: "list-secrets", summary: "List secrets, without their values", access: ownerKey}, a.listSecrets)
	add(a, route{pattern: "PUT " + secrets + "/{name}", name: "put-secret", summary: "Store a secret", access: ownerKey}, a.putSecret)
	add(a, route{pattern: "DELETE " + secrets + "/{name}", name: "delete-secret", summary: "Delete a secret", access: ownerKey}, a.deleteSecret)
}

func (a *API) createKey(ctx context.Context, x *exchange, in *createKeyInput) (*answer[apitypes.Key], error) {
	return answerWith(a.cfg.Tenants.CreateKey(ctx, x.tenant.ID, in.Body.Label))
}

func (a *API) listKeys(ctx context.Context, x *exchange, _ *TenantPath) (*answer[keyList], error) {
	keys, err := a.cfg.Tenants.Keys(ctx, x.tenant.ID)
	return answerWith(keyList{listed(keys)}, err)
}

func (a *API) revokeKey(ctx context.Context, x *exchange, in *revokeKeyInput) (*none, error) {
	return nil, a.cfg.Tenants.RevokeKey(ctx, x.tenant.ID, in.Key)
}

func (a *API) putProviderKey(ctx context.Context, x *exchange, in *providerKeyInput) (*none, error) {
	if strings.TrimSpace(in.Body.Key) == "" {
		return nil, fault.Invalid.Errorf("the key is empty: use DELETE to remove one")
	}
	return nil, a.cfg.Tenants.SetProviderKey(ctx, x.tenant.ID, in.Body.Key)
}

func (a *API) deleteProviderKey(ctx context.Context, x *exchange, _ *TenantPath) (*none, error) {
	return nil, a.cfg.Tenants.SetProviderKey(ctx, x.tenant.ID, "")
}

func (a *API) listSecrets(_ context.Context, x *exchange, _ *TenantPath) (*answer[secretList], error) {
	return answerWith(secretList{listed(a.cfg.Tenants.Secrets(x.tenant))}, nil)
}

func (a *API) putSecret(ctx context.Context, x *exchange, in *secretInput) (*none, error) {
	if err := in.agree(in.Body.Name); err != nil {
		return nil, err
	}
	in.Body.Name = in.Name
	return nil, a.cfg.Tenants.PutSecret(ctx, x.tenant.ID, in.Body)
}

func (a *API) deleteSecret(ctx context.Context, x *exchange, in *NamedPath) (*none, error) {
	return nil, a.cfg.Tenants.DeleteSecret(ctx, x.tenant.ID, in.Name)
}
