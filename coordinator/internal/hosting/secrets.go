package hosting

import (
	"slices"

	"github.com/berth/berth/internal/allow"
	"github.com/berth/berth/internal/control"
)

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
