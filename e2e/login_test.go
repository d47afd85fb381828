package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/berth/berth/internal/fakemodel"
)

// loginServer plays both authorization servers. Its first access token is
// about to expire, and its first refresh token works once.
func loginServer(t *testing.T) (url string, refreshes func() int) {
	t.Helper()
	var (
		mu sync.Mutex
		n  int
	)
	mux := http.NewServeMux()
	for path, body := range map[string]string{
		"/api/accounts/deviceauth/usercode": `{"device_auth_id":"device-id","user_code":"AB-12","interval":"1"}`,
		"/api/accounts/deviceauth/token":    `{"authorization_code":"SECRET-code","code_verifier":"SECRET-verifier"}`,
		"/login/device/code":                `{"device_code":"device-id","user_code":"CD-34","interval":1}`,
	} {
		mux.HandleFunc("POST "+path, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, body) })
	}
	token := func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		if r.PostFormValue("grant_type") != "refresh_token" {
			fmt.Fprint(w, `{"access_token":"SECRET-1","refresh_token":"SECRET-r1","expires_in":1}`)
			return
		}
		n++
		if n == 1 && r.PostFormValue("refresh_token") == "SECRET-r1" {
			fmt.Fprint(w, `{"access_token":"SECRET-2","refresh_token":"SECRET-r2","expires_in":3600}`)
		} else {
			http.Error(w, `{"error":{"code":"refresh_token_reused"}}`, http.StatusUnauthorized)
		}
	}
	mux.HandleFunc("POST /oauth/token", token)
	mux.HandleFunc("POST /login/oauth/access_token", token)
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server.URL, func() int {
		mu.Lock()
		defer mu.Unlock()
		return n
	}
}

func loginKeepsSecrets(p *cliProcess) {
	p.t.Helper()
	if output := p.stdout.String() + p.stderr.String(); strings.Contains(output, "SECRET") {
		p.t.Errorf("a token is shown:\n%s", output)
	}
}

func TestLoginAndLogout(t *testing.T) {
	url, _ := loginServer(t)
	u := cliNewUser(t, nil)
	p := u.run(0, "login", "Codex", "--auth-url", url)
	cliContains(t, p.stderr.String(), url+"/codex/device", "AB-12")
	cliContains(t, p.stdout.String(), "Logged in to codex")
	loginKeepsSecrets(p)
	for path, want := range map[string]os.FileMode{"auth": 0o700, "auth/codex.json": 0o600} {
		info, err := os.Stat(filepath.Join(u.data, path))
		cliMust(t, err)
		if info.Mode().Perm() != want {
			t.Errorf("%s has mode %v, want %v", path, info.Mode(), want)
		}
	}

	cliContains(t, u.run(0, "login", "--provider", "codex", "--logout").stdout.String(), "Logged out")
	cliContains(t, u.run(0, "login", "codex", "--logout").stdout.String(), "no log-in")
	u.refused([]string{"run", "--provider", "codex", "--base-url", url, "hello"}, "run `coordinator login codex`")
}

func TestLoginIsRefreshedOnceAcrossProcesses(t *testing.T) {
	url, refreshes := loginServer(t)
	model := fakemodel.StartFunc(func(fakemodel.Request) fakemodel.Turn { return fakemodel.Script("return 1") })
	defer model.Close()
	u := cliNewUser(t, nil)
	u.run(0, "login", "copilot", "--auth-url", url, "--client-id", "mine")

	var doctors []*cliProcess
	for range 4 {
		doctors = append(doctors, u.command("doctor", "--provider", "copilot", "--base-url", model.URL()).start())
	}
	for _, p := range doctors {
		loginKeepsSecrets(p.exits(0))
	}
	for _, req := range model.Requests() {
		cliContains(t, req.Header.Get("Authorization"), "Bearer SECRET-2")
	}
	if n := refreshes(); n != 1 {
		t.Errorf("%d refreshes, want 1", n)
	}
}

func TestLoginWithToken(t *testing.T) {
	model := fakemodel.Start(fakemodel.Script("return 1"), fakemodel.Script("return 1"), fakemodel.Status(http.StatusUnauthorized, nil, "no"))
	defer model.Close()
	doctor := []string{"doctor", "--provider", "copilot", "--base-url", model.URL()}
	u := cliNewUser(t, nil)
	u.stdin = "\ufeffSECRET-piped\r\n"
	loginKeepsSecrets(u.run(0, "login", "copilot", "--with-token"))
	u.run(0, doctor...)
	u.env = append(u.env, "BERTH_COPILOT_TOKEN=SECRET-variable")
	u.run(0, doctor...)
	for i, want := range []string{"Bearer SECRET-piped", "Bearer SECRET-variable"} {
		if got := model.Requests()[i].Header.Get("Authorization"); got != want {
			t.Errorf("request %d has %q, want %q", i, got, want)
		}
	}
	p := u.run(2, doctor...)
	cliContains(t, p.stdout.String(), "BERTH_COPILOT_TOKEN", "coordinator login copilot")
	loginKeepsSecrets(p)
}

func TestLoginUsage(t *testing.T) {
	url, _ := loginServer(t)
	u := cliNewUser(t, nil)
	u.env = append(u.env, "BERTH_AUTH_URL="+url)
	for args, want := range map[string]string{
		"login":                                "codex or copilot",
		"login codex copilot":                  "one service",
		"login openai":                         "OPENAI_API_KEY",
		"login copilot":                        "--client-id",
		"login codex --with-token":             "is for copilot",
		"login copilot --with-token":           "the token is empty",
		"login copilot --with-token --logout":  "not both",
		"login codex --auth-url " + url + "/x": "answered 404",
	} {
		u.refused(strings.Fields(args), want)
	}
}
