package hosting

import (
	"context"
	"reflect"
	"slices"

	"github.com/berth/berth/internal/allow"
	"github.com/berth/berth/internal/control"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/protocol"
)

// terms are what a node was told of a sandbox.
type terms struct {
	sandbox protocol.SandboxID
	copyID  string
	spec    control.Spec
}

// spec describes the session's sandbox, within what its tenant is allowed now. With
// a refusal, it has no network and must run no script, but its files can be saved.
func (h *session) spec() (spec control.Spec, refusal, err error) {
	config := h.service.config
	tenant, err := config.Tenants.ByID(h.life, h.ref.Tenant)
	if err != nil {
		return spec, nil, err
	}
	r, ok := h.record()
	if !ok {
		return spec, nil, errMoved
	}
	spec = config.Sandbox
	spec.Usual, spec.Container.Image = r.Image == spec.Container.Image, r.Image
	spec.TenantDisk, spec.Secrets = tenant.MaxDisk, nil

	allowed := config.Tenants.Allowance(tenant)
	own, refusal := config.Tenants.OpenSecrets(tenant)
	if !slices.Contains(allowed.Images, r.Image) {
		refusal = fault.Forbidden.Errorf("the tenant may no longer use this session's image, %q", r.Image)
	}
	if refusal == nil {
		spec.AllowHosts = allowed.Keep(r.AllowHosts)
		spec.Secrets = usableSecrets(spec.AllowHosts, own, config.Sandbox.Secrets)
	}
	return spec, refusal, nil
}

// usableSecrets returns the secrets for hosts that a session may reach. A
// tenant's own hides the operator's of the same name.
func usableSecrets(hosts []string, tenants, operators []control.Secret) []control.Secret {
	usable := slices.Clone(tenants)
	for _, secret := range operators {
		if !slices.ContainsFunc(tenants, func(own control.Secret) bool { return own.Name == secret.Name }) {
			usable = append(usable, secret)
		}
	}
	return slices.DeleteFunc(usable, func(secret control.Secret) bool { return !allow.Reaches(hosts, secret.Host) })
}

// enforce passes a change in the tenant's hosts, secrets or disk on to the node,
// since background processes don't wait for the next script.
func (h *session) enforce() {
	old := h.sandbox.terms.Load()
	if old == nil {
		return
	}
	if spec, _, err := h.spec(); err == nil && !reflect.DeepEqual(old.spec, spec) {
		h.service.chore(h.ref, func(context.Context) error { return placement{h}.rejoin(h.life, old) })
	}
}
