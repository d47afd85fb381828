package e2e

import (
	"archive/zip"
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"net/netip"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/berth/berth/bus"
	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/internal/fakemodel"
	"github.com/berth/berth/internal/testbed"
)

const (
	netSecret    = "tok-5f0c1d9e7a3b4c62"
	netWheelPath = "/simple/berthdemo/berthdemo-1.0-py3-none-any.whl"
)

// netLoopback resolves every name to 127.0.0.1.
type netLoopback struct{}

func (netLoopback) LookupNetIP(context.Context, string, string) ([]netip.Addr, error) {
	return []netip.Addr{netip.MustParseAddr("127.0.0.1")}, nil
}

// A netSite is a server on loopback with a Git repository, a package index and
// a few pages. What is below /private/ needs netSecret.
type netSite struct {
	*httptest.Server

	mu   sync.Mutex
	seen []string // each request's URL, headers and a form's body
}

// netServe starts a site, which speaks HTTPS if it has a certificate.
func netServe(t *testing.T, certificates ...tls.Certificate) *netSite {
	t.Helper()
	repository, wheel := netRepository(t), netWheel(t)
	pages := http.NewServeMux()
	pages.Handle("/repo.git/", repository)
	pages.HandleFunc("/hello", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello from outside") })
	pages.HandleFunc("/large", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, 4<<20)) })
	pages.HandleFunc("/redirect", func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, r.FormValue("to"), http.StatusFound)
	})
	pages.HandleFunc("/simple/berthdemo/{$}", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `<!DOCTYPE html><a href="%[1]s">%[1]s</a>`, filepath.Base(netWheelPath))
	})
	pages.HandleFunc(netWheelPath, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(wheel) })

	s := &netSite{}
	s.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		s.seen = append(s.seen, fmt.Sprint(r.URL, r.Header, r.PostFormValue("field")))
		s.mu.Unlock()
		_, password, _ := r.BasicAuth()
		_, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		switch {
		case !strings.HasPrefix(r.URL.Path, "/private/"):
			pages.ServeHTTP(w, r)
		case slices.Contains([]string{password, token, r.Header.Get("X-Api-Key")}, netSecret):
			r.URL.Path = strings.TrimPrefix(r.URL.Path, "/private")
			pages.ServeHTTP(w, r)
		default:
			w.Header().Set("WWW-Authenticate", `Basic realm="private"`)
			http.Error(w, "who are you?", http.StatusUnauthorized)
		}
	}))
	if len(certificates) > 0 {
		s.TLS = &tls.Config{Certificates: certificates}
		s.StartTLS()
	} else {
		s.Start()
	}
	t.Cleanup(s.Close)
	return s
}

// at returns host with the site's port.
func (s *netSite) at(host string) string {
	return fmt.Sprintf("%s:%d", host, netip.MustParseAddrPort(s.Listener.Addr().String()).Port())
}

// requests returns what the site has been sent since the last call.
func (s *netSite) requests() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	seen := strings.Join(s.seen, "\n")
	s.seen = nil
	return seen
}

func netCertificate(t *testing.T) tls.Certificate {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	cliMust(t, err)
	template := &x509.Certificate{
		DNSNames: []string{"git.test", "other.test"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
	}
	template.Subject.CommonName = "test site"
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	cliMust(t, err)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}
}

func (s *netSite) certificatePEM() string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.Certificate().Raw}))
}

// netRepository serves /repo.git, which has one commit.
func netRepository(t *testing.T) http.Handler {
	t.Helper()
	git, err := exec.LookPath("git")
	cliMust(t, err)
	root := testbed.Workspace(t, map[string]string{"repo.git/README": "cloned whole"})
	env := []string{"GIT_CONFIG_GLOBAL=/dev/null", "GIT_CONFIG_NOSYSTEM=1", "GIT_HTTP_EXPORT_ALL=1", "GIT_PROJECT_ROOT=" + root}
	for _, args := range []string{"init", "add .", "-c user.name=T -c user.email=t@git.test commit -m First"} {
		cmd := exec.CommandContext(t.Context(), git, strings.Fields(args)...)
		cmd.Dir, cmd.Env = filepath.Join(root, "repo.git"), env
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("git %s: %v: %s", args, err, out)
		}
	}
	return &cgi.Handler{Path: git, Args: []string{"http-backend"}, Dir: root, Env: env}
}

func netWheel(t *testing.T) []byte {
	t.Helper()
	var wheel bytes.Buffer
	archive := zip.NewWriter(&wheel)
	for name, content := range map[string]string{
		"berthdemo.py":                     "print('imported', 6 * 7)\n",
		"berthdemo-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: berthdemo\nVersion: 1.0\n",
		"berthdemo-1.0.dist-info/WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
		"berthdemo-1.0.dist-info/RECORD":   "",
	} {
		file, err := archive.Create(name)
		cliMust(t, err)
		_, err = io.WriteString(file, content)
		cliMust(t, err)
	}
	cliMust(t, archive.Close())
	return wheel.Bytes()
}

type netCase struct {
	name, command string
	want          scriptWant
}

// netTable runs commands in order. No output may have the secret.
func netTable(t *testing.T, b scriptBox, cases []netCase) {
	t.Helper()
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			c.want.without(append(c.want.lacks, netSecret)...).check(t, b.run(t, scriptOfCommand(c.command)))
		})
	}
}

// netWantEgress looks for a connection among a command's events.
func netWantEgress(t *testing.T, p *cliProcess, host string, verdict bus.Verdict) {
	t.Helper()
	if !slices.ContainsFunc(cliEvents[*coordinator.Egress](p), func(e *coordinator.Egress) bool {
		return e.Host == host && e.Verdict == verdict && e.Connections > 0 && (e.Bytes > 0 || verdict != bus.VerdictAllowed)
	}) {
		t.Errorf("no event says that %s was %s:\n%s", host, verdict, &p.stdout)
	}
}

func netTurn(command string) fakemodel.Turn {
	return fakemodel.Script(fmt.Sprintf("return bash(%q)", command))
}
