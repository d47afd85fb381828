//go:build interop

package interop

import (
	"embed"
	"maps"
	"path"
	"strings"
	"testing"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/local"
	"github.com/berth/berth/internal/expect"
	"github.com/berth/berth/internal/testbed"
	"github.com/berth/berth/sandbox"
)

// installScripts each make a project in the current folder, install the package
// "demo" from $REGISTRY with the password $TOKEN, and print its greeting. None
// of them mentions the proxy.
//
//go:embed testdata/proxy/*.sh
var installScripts embed.FS

// packageManagers name a script, and the pinned tool that it needs on PATH.
var packageManagers = []struct{ name, script, pinned string }{
	{"pip", "pip.sh", ""},
	{"uv", "uv.sh", "uv"},
	{"npm", "npm.sh", ""},
	{"pnpm", "pnpm.sh", "pnpm"},
	{"yarn1", "yarn1.sh", "yarn1"},
	{"yarn4", "yarn4.sh", "yarn4"},
	{"go", "go.sh", ""},
	{"cargo", "cargo.sh", ""},
	{"maven", "maven.sh", ""},
	{"maven3.9", "maven.sh", "maven"},
}

func TestProxyTunnelsPackageManagers(t *testing.T) {
	registry := startDemoRegistry(t)

	// The proxy doesn't read this HTTPS, so the tools must trust the registry itself.
	env := map[string]string{"TOKEN": "unused"}
	for _, name := range []string{"SSL_CERT_FILE", "PIP_CERT", "CARGO_HTTP_CAINFO", "NODE_EXTRA_CA_CERTS", "JAVA_CA"} {
		env[name] = "/workspace/registry.pem"
	}
	installWithEachManager(t, registry, registry.network(), env, coordinator.StatusOK, packageGreeting(""))
}

func TestProxyGivesPackageManagersASecret(t *testing.T) {
	registry := startDemoRegistry(t)
	env := map[string]string{"JAVA_CA": "/berth/run/ca.pem"}
	installWithEachManager(t, registry, registry.secretNetwork(), env, coordinator.StatusOK, packageGreeting(""))
}

func TestProxyRefusesPackageManagersWithAHint(t *testing.T) {
	registry := startDemoRegistry(t)
	env := map[string]string{"TOKEN": "unused", "JAVA_CA": "/workspace/registry.pem"}
	installWithEachManager(t, registry, sandbox.Network{}, env, coordinator.StatusError, "--allow-host "+registry.at(packageHost))
	requests := registry.takeRequests()
	if len(requests) > 0 {
		t.Errorf("the registry was asked for %q", requests)
	}
}

func startDemoRegistry(t *testing.T) *packageRegistry {
	t.Helper()
	registry := startTLSPackageRegistry(t)
	registry.publishWheel("demo")
	registry.publishNpm("demo", "1.0.0")
	registry.publishGoModule("example.test/demo")
	registry.publishCrate("demo")
	registry.publishJar("test.example", "demo", "1.0.0")
	registry.publishJar("org.codehaus.plexus", "plexus-utils", "1.1")
	return registry
}

// installWithEachManager runs every install script in one sandbox that has the
// host's toolchain. Each must end with status, and print want.
func installWithEachManager(t *testing.T, registry *packageRegistry, network sandbox.Network, env map[string]string, status coordinator.Status, want string) {
	t.Helper()
	opts := local.Options{
		Dir:       testbed.Workspace(t, map[string]string{"registry.pem": registry.authorityPEM()}),
		Toolchain: sandbox.ToolchainHost,
		Network:   network,
		Env:       map[string]string{"REGISTRY": registry.sandboxURL(), "REGISTRY_HOST": registry.at(packageHost)},
	}
	maps.Copy(opts.Env, env)
	for _, manager := range packageManagers {
		if manager.pinned != "" {
			opts.Mounts = append(opts.Mounts, sandbox.Mount{Source: pinnedTool(t, manager.pinned)})
		}
	}
	session := testbed.Open(t, opts)
	for _, manager := range packageManagers {
		t.Run(manager.name, func(t *testing.T) {
			script, err := installScripts.ReadFile(path.Join("testdata/proxy", manager.script))
			expect.NoError(t, err)
			lines := []string{"set -eu", "mkdir " + manager.name, "cd " + manager.name}
			if manager.pinned != "" {
				lines = append(lines, "PATH='"+pinnedTool(t, manager.pinned)+"/bin':$PATH")
			}
			proxyWant(t, session, strings.Join(append(lines, string(script)), "\n"), status, want)
		})
	}
}
