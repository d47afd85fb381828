package local

import (
	"fmt"
	"maps"
	"strings"

	"github.com/berth/berth/sandbox"
)

// egress returns the session's way out, and the environment that goes with it.
func (o Options) egress() (*sandbox.Egress, map[string]string, error) {
	egress, err := sandbox.NewEgress(o.Network)
	if err != nil {
		return nil, nil, err
	}
	for name, value := range o.Env {
		for _, secret := range o.Network.Secrets {
			if name == secret.Name || strings.Contains(value, secret.Value) {
				return nil, nil, fmt.Errorf("--env %s would show the sandbox the secret %s: leave it out", name, secret.Name)
			}
		}
	}
	env := egress.Env()
	maps.Copy(env, o.Env)
	return egress, env, nil
}
