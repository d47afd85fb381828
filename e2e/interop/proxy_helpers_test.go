//go:build interop

package interop

import (
	"context"
	"crypto/x509"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/bus"
	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/local"
	"github.com/berth/berth/internal/expect"
	"github.com/berth/berth/sandbox"
)

const (
	// proxyToken is the secret that a private registry needs.
	proxyToken = "tok-91c4e7a05b3d"

	// proxyCommandTimeout cancels a command that hangs, so that its test fails.
	proxyCommandTimeout = 2 * time.Minute
)

// secretNetwork makes the registry private, and lets a sandbox reach it with the
// placeholder in $TOKEN. The sandbox then sees the proxy's own certificate.
func (r *packageRegistry) secretNetwork() sandbox.Network {
	r.requireToken(proxyToken)
	network := r.network()
	network.RootCAs = r.roots()
	network.Secrets = []sandbox.Secret{{Name: "TOKEN", Value: proxyToken, Host: r.at(packageHost)}}
	return network
}

func (r *packageRegistry) roots() *x509.CertPool {
	roots := x509.NewCertPool()
	roots.AddCert(r.authority)
	return roots
}

// proxyRun runs a command, whose output must not have the secret. It also
// returns the connections that were reported.
func proxyRun(t *testing.T, session *local.Session, command string) (coordinator.Result, []bus.Egress) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), proxyCommandTimeout)
	defer cancel()
	var connections []bus.Egress
	result, err := session.Execute(ctx, coordinator.Job{
		Script: "return bash(text.command)", Text: map[string]string{"command": command},
		Egress: func(e bus.Egress) { connections = append(connections, e) },
	})
	expect.NoError(t, err)
	if strings.Contains(result.Output, proxyToken) {
		t.Errorf("the secret is in the output: %s", result.Output)
	}
	return result, connections
}

// proxyWant runs a command, and checks its status and parts of its output.
func proxyWant(t *testing.T, session *local.Session, command string, status coordinator.Status, parts ...string) {
	t.Helper()
	result, _ := proxyRun(t, session, command)
	if result.Status != status {
		t.Fatalf("got %s, want %s: %s", result.Status, status, result.Output)
	}
	expect.Contains(t, result.Output, parts...)
}
