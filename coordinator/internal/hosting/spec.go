package hosting

import (
	"context"
	"reflect"
	"slices"

	"github.com/berth/berth/bus"
	"github.com/berth/berth/internal/allow"
	"github.com/berth/berth/internal/control"
	"github.com/berth/berth/internal/fault"
)

// terms are what a node was told of a sandbox.
type terms struct {
	sandbox bus.SandboxID
	spec    control.Spec
}

// spec describes the session's sandbox, within what its tenant is allowed now.
func (h *session) spec() (control.Spec, error) {
	config := h.service.config
	tenant, err := config.Tenants.ByID(h.life, h.ref.Tenant)
	if err != nil {
		return control.Spec{}, err
	}
	r, ok := h.record()
	allowed := config.Tenants.Allowance(tenant)
	switch {
	case !ok:
		return control.Spec{}, errMoved
	case !slices.Contains(allowed.Images, r.Image):
		return control.Spec{}, fault.Forbidden.Errorf("the tenant may no longer use this session's image, %q", r.Image)
	}
	own, err := config.Tenants.OpenSecrets(tenant)
	if err != nil {
		return control.Spec{}, err
	}

	spec := config.Sandbox
	spec.Usual, spec.Container.Image = r.Image == spec.Container.Image, r.Image
	spec.AllowHosts, spec.TenantDisk = allowed.Keep(r.AllowHosts), tenant.MaxDisk
	spec.Secrets = usableSecrets(spec.AllowHosts, own, config.Sandbox.Secrets)
	return spec, nil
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

// enforceable returns the spec for a running sandbox. One that its tenant may no
// longer have keeps its old spec, without the network.
func (h *session) enforceable(old control.Spec) control.Spec {
	spec, err := h.spec()
	if err != nil {
		spec = old
		spec.AllowHosts, spec.Secrets = nil, nil
	}
	return spec
}

// enforce passes a change in the tenant's hosts, secrets or disk on to the node,
// since background processes don't wait for the next script.
func (h *session) enforce() {
	if old := h.sandbox.terms.Load(); old != nil && !reflect.DeepEqual(old.spec, h.enforceable(old.spec)) {
		h.service.chore(h.ref, func(context.Context) error { return placement{h}.rejoin(h.life, old) })
	}
}
