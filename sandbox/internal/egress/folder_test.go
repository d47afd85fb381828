package egress

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/berth/berth/internal/allow"
	"github.com/berth/berth/internal/protocol"
)

const storageHost = "storage.googleapis.com"

// A fixedDialer connects to one listener, whatever address it is given.
type fixedDialer struct{ to net.Listener }

func (d fixedDialer) DialContext(ctx context.Context, network, _ string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, network, d.to.Addr().String())
}

// storageRig returns a proxy behind which a loopback server stands in for
// storageHost. The server answers with the request's URI and its Authorization.
func storageRig(t *testing.T, rules ...string) *rig {
	t.Helper()
	cert := must(issue(&x509.Certificate{DNSNames: []string{storageHost}}, nil))
	s := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.RequestURI, r.Header.Get("Authorization"))
	}))
	s.TLS, s.Config.ErrorLog = &tls.Config{Certificates: []tls.Certificate{*cert}}, quiet
	s.StartTLS()
	t.Cleanup(s.Close)
	roots := x509.NewCertPool()
	roots.AddCert(cert.Leaf)
	list := must(allow.New(append(rules, "127.0.0.1:443"), loopback{}, fixedDialer{s.Listener}))
	r := startRig(t, Config{Allow: list, RootCAs: roots})
	r.tls.ServerName = storageHost
	return r
}

func TestFolderAllowsOnlyItsDownloads(t *testing.T) {
	const folder, file = "/proxy-golang-org-prod/", "/proxy-golang-org-prod/8e29-a.test:m%21-v1.0.0.zip?Signature=a%2Fb%3D"
	r := storageRig(t, "@go")
	got := r.do(t, request("GET", "https://"+storageHost+file, "Authorization", "Bearer mine"))
	if got.status != http.StatusOK || got.body != file {
		t.Errorf("got %v, want the URI to arrive unchanged, and no Authorization", got)
	}

	withBody := request("GET", "https://"+storageHost+file)
	withBody.Body, withBody.ContentLength = io.NopCloser(strings.NewReader("source")), 6
	otherHost := request("GET", "https://"+storageHost+file)
	otherHost.Host = "mine." + storageHost
	refused := []*http.Request{withBody, otherHost, request("PUT", "https://"+storageHost+file), request("GET", "http://"+storageHost+":443"+file)}
	for _, path := range []string{
		"/", "/mine/x", folder, "/proxy-golang-org-prod-mine/x", "/proxy-golang-org-prod%2Fx", "/" + folder + "x",
		folder + "../mine/x", folder + "%2e%2e/mine/x", folder + "..%2Fmine/x", folder + "%252e%252e/mine/x", folder + "..%5Cmine", folder + "..;/mine/x",
	} {
		refused = append(refused, request("GET", "https://"+storageHost+path))
	}
	for _, req := range refused {
		got := r.do(t, req)
		if got.status != http.StatusForbidden || got.header.Get(protocol.RefusalHeader) == "" {
			t.Errorf("%s %s: got %v, want a refusal", req.Method, req.URL, got)
		}
	}
}

func TestWholeHostOutranksItsFolder(t *testing.T) {
	r := storageRig(t, "@go", storageHost)
	got := r.do(t, request("PUT", "https://"+storageHost+"/mine/x"))
	if got.body != "/mine/x" || r.CA() != nil {
		t.Errorf("got %v, want an answer through a tunnel that the proxy doesn't read", got)
	}
}
