package hosted

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"math/big"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/coordinator/client"
	"github.com/berth/berth/internal/testbed"
)

func TestCLIServeRefusals(t *testing.T) {
	for _, tt := range []struct{ flags, config, want string }{
		{"now", "", "no arguments"},
		{"--listen 7420", "", "HOST:PORT"},
		{"--tls-cert a.pem", "", "go together"},
		{"--tls-cert a.pem --tls-key a.pem", "", "a.pem"},
		{"--replicas 3", "", "--replicas must be 1"},
		{"--provider codex", "", "coordinator login"},
		{"--deny nope", "", "nope"},
		{"--memory 1m", "", "--memory"},
		{"--mcp-config mcp.json", "", `"sandbox": true`},
		{"--config none.yaml", "", "none.yaml"},
		{"", "pool: 0\r\n\r\nlisen: x\r\n", `c.yaml: line 3: there is no setting "lisen"`},
		{"", "admin_key: x", "only from the environment"},
		{"", "# days\nretention: 30", "line 2: retention: it must be a time"},
		{"", "capacity: [1, 2]", "line 1: capacity: it takes one plain value"},
		{"", "allow-host:\n- example.com\n- '@nope'", "line 3: allow-host"},
		{"", "provider: nope", "line 1: provider"},
		{"", "web-search: maybe", "true or false"},
		{"", "max-tasks: 1\nMax_Tasks: 2", "line 2: max-tasks is given twice"},
		{"", "pool: 1\n\tdisk: 1g", "c.yaml: line 2"},
		{"", "pool=1", `"name: value"`},
	} {
		t.Run(tt.want, func(t *testing.T) {
			u := cliNewUser(t, map[string]string{"c.yaml": tt.config, "mcp.json": `{"mcpServers": {"s": {"command": "true", "sandbox": true}}}`},
				"BERTH_CONFIG=c.yaml", "BERTH_LISTEN=127.0.0.1:0", "BERTH_POOL=0")
			u.refused("serve "+tt.flags, tt.want)
		})
	}
}

// cliWriteCertificate writes cert.pem and key.pem for 127.0.0.1.
func cliWriteCertificate(t *testing.T, dir string) *x509.CertPool {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	template := &x509.Certificate{SerialNumber: big.NewInt(1), NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{{127, 0, 0, 1}}}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	must(t, err)
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert})
	must(t, os.WriteFile(filepath.Join(dir, "cert.pem"), certPEM, 0o600))
	must(t, os.WriteFile(filepath.Join(dir, "key.pem"), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(certPEM)
	return pool
}

func TestCLIServe(t *testing.T) {
	dir := testbed.Workspace(t, map[string]string{"berth.yaml": "\ufeff" + strings.Join([]string{
		"tls-cert: cert.pem", "TLS_KEY: key.pem", "pool: 0", "retention: 30d", "conversation: yes", "system:",
		"model: file", "allow-model: file", "allow-image: [a, b]", "allow-host:", "  - example.com", "  - example.org",
	}, "\r\n")})
	roots := cliWriteCertificate(t, dir)
	server := testbed.Serve(t, testbed.ServeOptions{
		Flags: []string{"--config", filepath.Join(dir, "berth.yaml"), "--model", "flag"},
		Env:   []string{"BERTH_MODEL=variable", "BERTH_ALLOW_MODEL=variable"},
	})
	operator := func(t *testing.T) *cliUser {
		t.Helper()
		return cliNewUser(t, nil, "SSL_CERT_FILE="+filepath.Join(dir, "cert.pem"), "BERTH_SERVER="+server.URL, "BERTH_ADMIN_KEY="+server.AdminKey)
	}
	key := operator(t).out("tenants create acme")

	t.Run("a flag beats a variable, which beats the file", func(t *testing.T) {
		transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}
		defer transport.CloseIdleConnections()
		c, err := client.New(server.URL, key, client.WithHTTPClient(&http.Client{Transport: transport}))
		must(t, err)
		me, err := c.Me(t.Context())
		must(t, err)
		if got, want := fmt.Sprint(me.Models, me.Images, me.AllowHosts), "[flag variable] [berth-sandbox a b] [example.com example.org]"; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	})

	t.Run("a second server", func(t *testing.T) {
		u := cliNewUser(t, nil)
		u.refused("serve --listen 127.0.0.1:0 --data-dir "+server.DataDir, "another `coordinator serve`", server.DataDir)
		u.refused("serve --listen "+strings.TrimPrefix(server.URL, "https://"), "in use", "--listen")
	})

	t.Run("the certificate is renewed", func(t *testing.T) {
		trusted := func(roots *x509.CertPool) {
			conn, err := tls.Dial("tcp", strings.TrimPrefix(server.URL, "https://"), &tls.Config{RootCAs: roots})
			must(t, err)
			conn.Close()
		}
		must(t, os.WriteFile(filepath.Join(dir, "key.pem"), nil, 0o600))
		trusted(roots)
		trusted(cliWriteCertificate(t, dir))
	})

	t.Run("keys last, and are shown once", func(t *testing.T) {
		u := operator(t)
		u.stdin = "sk-own"
		u.out("tenants provider-key set acme")
		path := filepath.Join(server.DataDir, "server", "secret.key")
		secret, err := os.ReadFile(path)
		must(t, err)
		if info, _ := os.Stat(path); info.Mode().Perm() != 0o600 {
			t.Errorf("the key file's mode is %v", info.Mode())
		}
		if status := server.Terminate(); status != 0 {
			t.Errorf("the exit status is %d", status)
		}
		server.Restart(t)
		defer server.Terminate()
		contains(t, u.out("tenants show acme --json"), `"has_provider_key":true`)
		if after, _ := os.ReadFile(path); string(after) != string(secret) || server.Stdout() != "BERTH_ADMIN_KEY="+server.AdminKey+"\n" {
			t.Errorf("the key file went from %q to %q, and the server printed %q", secret, after, server.Stdout())
		}
		contains(t, server.Log(), path, "no model is set up")
		for line := range strings.Lines(server.Log()) {
			leaks := func(key string) bool { return strings.Contains(line, strings.TrimSpace(key)) }
			if !json.Valid([]byte(line)) || slices.ContainsFunc([]string{server.AdminKey, key, string(secret), u.stdin}, leaks) {
				t.Errorf("the log has %s", line)
			}
		}
	})
}
