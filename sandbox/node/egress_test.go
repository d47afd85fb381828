package node_test

import (
	"testing"

	"github.com/berth/berth/internal/expect"
	"github.com/berth/berth/internal/sandboxenv"
	"github.com/berth/berth/sandbox"
	"github.com/berth/berth/sandbox/node"
)

func TestEnvListsAllowedHosts(t *testing.T) {
	secrets := []sandbox.Secret{{Name: "A", Value: "first-value", Host: "git.test"}, {Name: "B", Value: "second-value", Host: "git.test"}}
	for want, network := range map[string]sandbox.Network{
		"":                              {},
		"@pypi *.a.test b.test:22":      {AllowHosts: []string{"@pypi", " *.a.test", "b.test:22", "@pypi"}},
		"a.test:8443 b.test":            {AllowHosts: []string{"https://me:hunter2@a.test:8443/x", "https://b.test?token=hunter2"}},
		"git.test:443":                  {Secrets: secrets},
		"@npm 10.0.0.5:80 git.test:443": {AllowHosts: []string{"@npm", "10.0.0.5:80"}, Secrets: secrets},
	} {
		egress, err := node.NewEgress(network)
		expect.NoError(t, err)
		env, err := egress.Env(map[string]string{sandboxenv.AllowedHosts: "forged.test"})
		expect.NoError(t, err)
		got, isSet := env[sandboxenv.AllowedHosts]
		if got != want || isSet != (want != "") {
			t.Errorf("got %q (set: %t), want %q", got, isSet, want)
		}
	}
}
