package egress

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/berth/berth/internal/allow"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// loopback resolves every name to this machine.
type loopback struct{}

func (loopback) LookupNetIP(context.Context, string, string) ([]netip.Addr, error) {
	return []netip.Addr{netip.MustParseAddr("127.0.0.1")}, nil
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// A rig is a running proxy, and a client that uses it.
type rig struct {
	*Proxy
	addr   string
	tls    *tls.Config
	client *http.Client
	stop   func()
}

// named returns the name under which a rig reaches l, which httptest's
// certificate covers.
func named(l net.Listener) string {
	return "example.com:" + fmt.Sprint(netip.MustParseAddrPort(l.Addr().String()).Port())
}

func newRig(tb testing.TB, cfg Config, allowed ...net.Listener) *rig {
	tb.Helper()
	var rules []string
	for _, l := range allowed {
		rules = append(rules, l.Addr().String(), named(l))
	}
	cfg.Allow = must(allow.New(rules, loopback{}, nil))
	return startRig(tb, cfg)
}

// startRig is newRig for a configuration that has its allow list.
func startRig(tb testing.TB, cfg Config) *rig {
	tb.Helper()
	r := &rig{Proxy: must(New(cfg)), tls: &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "example.com"}}
	if cfg.RootCAs != nil {
		r.tls.RootCAs = cfg.RootCAs.Clone()
	}
	r.tls.RootCAs.AppendCertsFromPEM(r.CA())
	r.serve(tb)
	return r
}

func (r *rig) serve(tb testing.TB) {
	tb.Helper()
	l := listen(tb)
	ctx, cancel := context.WithCancel(tb.Context())
	var serving sync.WaitGroup
	serving.Go(func() { r.Serve(ctx, l) })
	r.addr = l.Addr().String()
	r.stop = func() { cancel(); serving.Wait() }
	r.client = &http.Client{Transport: &http.Transport{
		Proxy: http.ProxyURL(&url.URL{Scheme: "http", Host: r.addr}), TLSClientConfig: r.tls, DisableCompression: true,
	}}
	tb.Cleanup(r.stop)
}

func listen(tb testing.TB) net.Listener {
	tb.Helper()
	l := must(net.Listen("tcp", "127.0.0.1:0"))
	tb.Cleanup(func() { _ = l.Close() })
	return l
}

func origin(tb testing.TB, secure bool, h http.HandlerFunc) (*httptest.Server, *x509.CertPool) {
	tb.Helper()
	s, roots := httptest.NewUnstartedServer(h), x509.NewCertPool()
	s.Config.ErrorLog = quiet
	if secure {
		s.StartTLS()
		roots.AddCert(s.Certificate())
	} else {
		s.Start()
	}
	tb.Cleanup(s.Close)
	return s, roots
}

// send writes a request line to the proxy, and returns the answer's header and
// the connection.
func (r *rig) send(tb testing.TB, line string) (reply, net.Conn) {
	tb.Helper()
	conn := must(net.Dial("tcp", r.addr))
	tb.Cleanup(func() { _ = conn.Close() })
	must(io.WriteString(conn, line+" HTTP/1.1\r\nHost: x\r\n\r\n"))
	buffered := bufio.NewReader(conn)
	res := must(http.ReadResponse(buffered, nil)) //nolint:bodyclose // the caller reads on from conn
	return reply{status: res.StatusCode, header: res.Header}, readerConn{conn, buffered}
}

type reply struct {
	status          int
	header, trailer http.Header
	body            string
}

func (r *rig) do(tb testing.TB, req *http.Request) reply {
	tb.Helper()
	res, err := r.client.Do(req)
	if err != nil {
		tb.Fatal(err)
	}
	defer res.Body.Close()
	body := must(io.ReadAll(res.Body))
	return reply{res.StatusCode, res.Header, res.Trailer, string(body)}
}

func request(method, address string, header ...string) *http.Request {
	req := must(http.NewRequestWithContext(context.Background(), method, address, nil))
	for i := 0; i < len(header); i += 2 {
		req.Header.Set(header[i], header[i+1])
	}
	return req
}
