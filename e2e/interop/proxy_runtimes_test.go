//go:build interop

package interop

import (
	"fmt"
	"testing"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/local"
	"github.com/berth/berth/internal/testbed"
	"github.com/berth/berth/sandbox"
)

// nodeFetch returns a command that prints the body at url, after the statements in before.
func nodeFetch(before, url string) string {
	return fmt.Sprintf(`node --input-type=module -e '%s; console.log(await (await fetch(%s)).text()); process.exit()'`, before, url)
}

func TestProxyCarriesNodeFetch(t *testing.T) {
	secure, plain := startTLSPackageRegistry(t), startPackageRegistry(t)
	secure.putDownload("/file", []byte("over HTTPS"))
	plain.putDownload("/file", []byte("over HTTP"))
	untrusted := startTLSPackageRegistry(t)
	network := secure.secretNetwork()
	network.AllowHosts = append(network.AllowHosts, append(plain.network().AllowHosts, untrusted.network().AllowHosts...)...)
	session := testbed.Open(t, local.Options{Toolchain: sandbox.ToolchainHost, Network: network})

	const serve = `const server = (await import("node:http")).createServer((_, res) => res.end("from inside"));
		await new Promise((listening) => server.listen(0, listening))`
	file := func(origin string) string { return `"` + origin + `/file"` }
	ok, fails := coordinator.StatusOK, coordinator.StatusError
	for _, tt := range []struct {
		name, command string
		status        coordinator.Status
		want          string
	}{
		{"a secret", nodeFetch("", file(secure.sandboxURL())+`, {headers: {authorization: "Bearer " + process.env.TOKEN}}`), ok, "over HTTPS"},
		{"plain HTTP", nodeFetch("", file(plain.sandboxURL())), ok, "over HTTP"},
		{"the host's loopback", nodeFetch("", file(plain.URL)), ok, "over HTTP"},
		{"its own server by name", nodeFetch(serve, `"http://localhost:" + server.address().port`), ok, "from inside"},
		{"its own server by address", nodeFetch(serve, `"http://127.0.0.1:" + server.address().port`), ok, "from inside"},
		{"an unknown authority", nodeFetch("", file(untrusted.sandboxURL())), fails, "UNABLE_TO_VERIFY_LEAF_SIGNATURE"},
		{"an unlisted host", nodeFetch("", file("https://other.test")), fails, "--allow-host other.test"},
		{"switched off", "NODE_USE_ENV_PROXY=0 " + nodeFetch("", file(plain.URL)), fails, "ECONNREFUSED"},
	} {
		t.Run(tt.name, func(t *testing.T) { proxyWant(t, session, tt.command, tt.status, tt.want) })
	}
}

func TestProxyCarriesAnyJavaProgram(t *testing.T) {
	registry := startPackageRegistry(t)
	registry.putDownload("/file", []byte("from outside"))
	session := testbed.Open(t, local.Options{
		Toolchain: sandbox.ToolchainHost, Network: registry.network(),
		Dir: testbed.Workspace(t, map[string]string{"Get.java": `class Get {
			public static void main(String[] args) throws Exception {
				java.net.URI.create(args[0]).toURL().openStream().transferTo(System.out);
			}
		}`}),
	})
	proxyWant(t, session, "java Get.java "+registry.sandboxURL()+"/file", coordinator.StatusOK, "from outside")
}

func TestProxyLeavesRuntimesAloneWhenNothingIsAllowed(t *testing.T) {
	session := testbed.Open(t, local.Options{})
	proxyWant(t, session, `echo "[$JAVA_TOOL_OPTIONS$NODE_OPTIONS$NODE_USE_ENV_PROXY] $GRADLE_OPTS"`, coordinator.StatusOK, "[] ", "-Dhttps.proxyHost=")
}
