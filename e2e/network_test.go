package e2e

import (
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth/berth/bus"
	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/local"
	"github.com/berth/berth/internal/testbed"
	"github.com/berth/berth/sandbox"
)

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
