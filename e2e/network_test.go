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
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/berth/berth/bus"
	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/local"
	"github.com/berth/berth/internal/fakemodel"
	"github.com/berth/berth/internal/testbed"
	"github.com/berth/berth/sandbox"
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

func TestNetworkDeniesByDefault(t *testing.T) {
	site := netServe(t)
	host := site.at("127.0.0.1")
	u := cliNewUser(t, nil)

	// Curl shows nothing of the response to a CONNECT, so the advice must reach
	// the model by another way.
	model := u.model(netTurn("curl -sS https://"+host+"/hello"), cliDone)
	p := u.run(0, "run", "--json", "go")
	cliContains(t, cliEvents[*coordinator.ScriptResult](p)[0].Output, "--allow-host "+host)
	cliContains(t, string(model.Requests()[1].Body), "--allow-host "+host)
	netWantEgress(t, p, host, bus.VerdictDenied)
	if seen := site.requests(); seen != "" {
		t.Errorf("the site was sent %s", seen)
	}

	u.model(netTurn("curl -sS http://"+host+"/hello"), cliDone)
	p = u.run(0, "run", "--json", "--allow-host", host, "go")
	cliContains(t, cliEvents[*coordinator.ScriptResult](p)[0].Output, "hello from outside")
	netWantEgress(t, p, host, bus.VerdictAllowed)
}

func TestNetworkAllowList(t *testing.T) {
	site, secure, closed := netServe(t), netServe(t, netCertificate(t)), netServe(t)
	b := scriptOpen(t, local.Options{
		Dir: testbed.Workspace(t, map[string]string{"site.pem": secure.certificatePEM(), "inside": "hello from inside"}),
		Network: sandbox.Network{Resolver: netLoopback{}, AllowHosts: []string{
			site.at("git.test"), site.at("127.0.0.1"), secure.at("git.test"), secure.at("127.0.0.1"), closed.at("git.test"),
		}},
	})
	url, secureURL := "http://"+site.at("git.test"), "https://"+secure.at("git.test")
	refused := func(host string) scriptWant { return scriptFails("--allow-host " + host).without("hello from") }
	netTable(t, b, []netCase{
		{"curl", "curl -fsS " + url + "/hello", scriptIs("hello from outside")},
		{"HTTPS is passed through", "curl -fsS --cacert site.pem " + secureURL + "/hello", scriptIs("hello from outside")},
		{"git", "git clone -q " + url + "/repo.git && cat repo/README", scriptIs("cloned whole")},
		{"pip", "pip install --index-url " + site.URL + "/simple berthdemo && python3 -c 'import berthdemo'", scriptHas("imported 42")},
		{"a redirect to an allowed host", "curl -fsSL " + url + "/redirect?to=" + site.URL + "/hello", scriptIs("hello from outside")},
		{"a redirect to a refused host", "curl -fsSL " + url + "/redirect?to=" + closed.URL + "/hello", refused(closed.at("127.0.0.1"))},
		{"another name for an allowed address", "curl -fsS http://" + site.at("other.test") + "/hello", refused(site.at("other.test"))},
		{"an allowed name for a refused address", "curl -fsS http://" + closed.at("git.test") + "/hello", refused(closed.at("127.0.0.1"))},
		{"git is told why", "git clone https://" + secure.at("other.test") + "/repo.git other", refused(secure.at("other.test"))},
		{"no way round the proxy", "curl -fsS --noproxy '*' " + site.URL + "/hello", scriptFails("Failed to connect")},
		{
			// The port is one that this test holds on the host as well.
			"a server in the sandbox", "at=" + closed.at("") + `
			python3 -m http.server --bind 127.0.0.1 ${at#:} &>/dev/null & trap "kill $!" EXIT
			until curl -fso /dev/null --noproxy '*' 127.0.0.1$at; do sleep 0.02; done
			curl -fsS localhost$at/inside 127.0.0.1$at/inside`, scriptIs("hello from insidehello from inside"),
		},
	})
	if seen := closed.requests(); seen != "" {
		t.Errorf("the refused site was sent %s", seen)
	}
}

func TestNetworkLimits(t *testing.T) {
	site := netServe(t)
	curl := "curl -fsS -o /dev/null " + site.URL
	for flag, tt := range map[string]struct {
		network sandbox.Network
		over    string
	}{
		"--egress-connections": {sandbox.Network{MaxConnections: 1}, "/hello"},
		"--egress-bytes":       {sandbox.Network{MaxBytes: 1 << 20}, "/large"},
	} {
		t.Run(flag, func(t *testing.T) {
			tt.network.AllowHosts = []string{site.at("127.0.0.1")}
			netTable(t, scriptOpen(t, local.Options{Network: tt.network}), []netCase{
				{"within", curl + "/hello", scriptWant{}},
				{"over", curl + tt.over, scriptFails()},
				{"after", curl + "/hello", scriptFails(flag)},
			})
		})
	}
}

func TestNetworkSecrets(t *testing.T) {
	site, other := netServe(t, netCertificate(t)), netServe(t)
	roots := x509.NewCertPool()
	roots.AddCert(site.Certificate())
	b := scriptOpen(t, local.Options{Network: sandbox.Network{
		Resolver: netLoopback{}, RootCAs: roots,
		AllowHosts: []string{site.at("127.0.0.1"), other.at("127.0.0.1")},
		Secrets:    []sandbox.Secret{{Name: "GH_ENTERPRISE_TOKEN", Value: netSecret, Host: site.at("git.test"), Header: "X-Api-Key"}},
	}})
	url := "https://" + site.at("git.test")
	const bearer = `curl -fsS -H "Authorization: Bearer $GH_ENTERPRISE_TOKEN" `
	netTable(t, b, []netCase{
		{"git", "git clone -q " + url + "/private/repo.git && cat repo/README", scriptIs("cloned whole")},
		{"gh", "gh api " + url + "/private/hello", scriptIs("hello from outside")},
		{"curl", bearer + url + "/private/hello", scriptIs("hello from outside")},
		{"the named header", `curl -fsS -H "X-Api-Key: $GH_ENTERPRISE_TOKEN" ` + url + "/private/hello", scriptIs("hello from outside")},
		{"pip", "pip install --index-url https://me:$GH_ENTERPRISE_TOKEN@" + site.at("git.test") + "/private/simple berthdemo", scriptHas("installed berthdemo")},
		{"no placeholder, no secret", "curl -fsS " + url + "/private/hello", scriptFails("401")},
	})
	site.requests()

	placeholder := b.bash(t, `printf %s "$GH_ENTERPRISE_TOKEN"`)
	b.bash(t, fmt.Sprintf(`curl -fsS -H "X-Other: %[1]s" -d field=%[1]s %[2]s/hello?q=%[1]s`, placeholder, url))
	b.bash(t, bearer+other.URL+"/hello")
	b.bash(t, bearer+"--location-trusted "+url+"/redirect?to="+other.URL+"/hello")
	if seen := site.requests(); strings.Count(seen, placeholder) != 3 {
		t.Errorf("want the placeholder left in the URL, the body and another header: %s", seen)
	}
	if seen := other.requests(); strings.Count(seen, placeholder) != 2 || strings.Contains(seen, netSecret) {
		t.Errorf("want only the placeholder at another host: %s", seen)
	}

	scriptFails().check(t, b.run(t, scriptOfCommand(bearer+"-H 'Host: other.test' "+url+"/hello")))
	if seen := site.requests(); seen != "" {
		t.Errorf("a request for another Host was passed on: %s", seen)
	}
}

func TestNetworkSecretIsKeptNowhere(t *testing.T) {
	site := netServe(t, netCertificate(t))
	host := site.at("127.0.0.1")
	u := cliNewUser(t, nil)
	roots := testbed.Workspace(t, map[string]string{"site.pem": site.certificatePEM()})
	u.env = append(u.env, "GH_TOKEN="+netSecret, "SSL_CERT_FILE="+filepath.Join(roots, "site.pem"))

	// The sandbox can't be told what to look for, so it hands everything over.
	model := u.model(netTurn(`GIT_TRACE_CURL=1 GIT_TRACE_REDACT=0 git clone https://`+host+`/private/repo.git 2>trace && cat repo/README
		{ env; cat /proc/[0-9]*/{environ,cmdline}; find /berth /etc /tmp /run /dev/shm ~ -type f ! -name runner -exec cat {} +; } >dump 2>/dev/null
		true`), cliDone)
	p := u.run(0, "run", "--json", "--secret", "GH_TOKEN@"+host, "go")
	cliContains(t, cliEvents[*coordinator.ScriptResult](p)[0].Output, "cloned whole")
	netWantEgress(t, p, host, bus.VerdictAllowed)

	places := map[string]string{"events": p.stdout.String(), "stderr": p.stderr.String()}
	for i, r := range model.Requests() {
		places[fmt.Sprint("model request ", i)] = fmt.Sprint(r.Header, string(r.Body))
	}
	for _, dir := range []string{u.dir, u.data} {
		cliMust(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.Type().IsRegular() {
				return err
			}
			content, err := os.ReadFile(path)
			places[path] = string(content)
			return err
		}))
	}
	cliContains(t, places[filepath.Join(u.dir, "trace")], "Authorization: Basic")
	if !strings.Contains(places[filepath.Join(u.dir, "dump")], "GH_TOKEN=") {
		t.Error("the dump lacks the secret's variable")
	}
	basic := base64.StdEncoding.EncodeToString([]byte("x-access-token:" + netSecret))
	cliContains(t, site.requests(), basic)
	for place, content := range places {
		if strings.Contains(content, netSecret) || strings.Contains(content, basic) {
			t.Errorf("the secret is in %s", place)
		}
	}
}
