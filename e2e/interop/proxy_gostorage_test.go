//go:build interop

package interop

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path"
	"testing"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/local"
	"github.com/berth/berth/internal/testbed"
	"github.com/berth/berth/sandbox"
)

// Go's public module proxy redirects large zips to a bucket on a shared host.
// Here one loopback server stands in for both hosts, behind an upstream proxy.
func TestProxyFollowsGoToItsBucketOnly(t *testing.T) {
	const modules, storage, bucket = "proxy.golang.org", "storage.googleapis.com", "/proxy-golang-org-prod"
	registry := startPackageRegistry(t)
	registry.publishGoModule("example.test/demo")
	routes := http.NewServeMux()
	routes.Handle(storage+bucket+"/", http.StripPrefix(bucket, registry))
	routes.HandleFunc(modules+"/", func(w http.ResponseWriter, r *http.Request) {
		r.URL.Path = goPath + r.URL.Path
		if path.Ext(r.URL.Path) == ".zip" {
			http.Redirect(w, r, "https://"+storage+bucket+r.URL.Path+"?Signature=a%2Fb", http.StatusFound)
			return
		}
		registry.ServeHTTP(w, r)
	})
	certificate := issueTestCertificate(t, nil, &x509.Certificate{DNSNames: []string{modules, storage}})
	google := httptest.NewUnstartedServer(routes)
	google.TLS = &tls.Config{Certificates: []tls.Certificate{*certificate}}
	google.StartTLS()
	t.Cleanup(google.Close)
	roots := x509.NewCertPool()
	roots.AddCert(certificate.Leaf)

	clearNoProxy(t)
	session := testbed.Open(t, local.Options{Toolchain: sandbox.ToolchainHost, Network: sandbox.Network{
		AllowHosts: []string{"@go"}, Resolver: failingResolver{}, UpstreamProxy: startTunnelTo(t, google.Listener), RootCAs: roots,

		// This only makes the sandbox trust the stand-in for the module proxy.
		Secrets: []sandbox.Secret{{Name: "UNUSED", Value: proxyToken, Host: modules}},
	}})
	proxyWant(t, session, "go mod init project && GOSUMDB=off go get example.test/demo@v1.0.0 && go doc example.test/demo.Greeting",
		coordinator.StatusOK, packageGreeting("example.test/demo"))
	proxyWant(t, session, "curl -sS --fail-with-body https://"+storage+"/another-bucket/file",
		coordinator.StatusError, "only for HTTPS downloads from "+bucket)
}

// startTunnelTo returns the URL of a proxy whose every tunnel leads to one listener.
func startTunnelTo(t *testing.T, to net.Listener) string {
	t.Helper()
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		server, err := net.Dial("tcp", to.Addr().String())
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
			return
		}
		defer server.Close()
		client, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		fmt.Fprint(client, "HTTP/1.1 200 OK\r\n\r\n")
		go func() {
			defer client.Close()
			_, _ = io.Copy(client, server)
		}()
		_, _ = io.Copy(server, client)
	}))
	t.Cleanup(proxy.Close)
	return proxy.URL
}
