package stored

import (
	"bytes"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/berth/berth/internal/fakemodel"
)

// authURL stands in the stored log-ins for a stand-in's address, whose port doesn't last.
const authURL = "https://auth.invalid"

// A loginRecord is login.json. Its tar has the folders data and workspace. No
// date changes what it does: Codex's token had expired when it was stored, and
// Copilot's never does.
type loginRecord struct {
	ClientID     string `json:"client_id"`
	Account      string `json:"codex_account"`
	RefreshToken string `json:"fake_codex_refresh_token"`
	CopilotToken string `json:"fake_copilot_token"`
}

func TestLoginsOpen(t *testing.T) {
	t.Parallel()
	eachFormat(t, "login", checkLogin)
}

func checkLogin(t *testing.T, dir string, want loginRecord) { //nolint:thelper // it is the test
	const refreshed = "fake-refreshed-token"
	issuer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.PostFormValue("refresh_token") != want.RefreshToken || r.PostFormValue("client_id") != want.ClientID {
			t.Errorf("the refresh has %v, and the log-in had %+v", r.PostForm, want)
		}
		fmt.Fprintf(w, `{"access_token":%q}`, refreshed)
	}))
	defer issuer.Close()
	moveIssuer(t, dir, authURL, issuer.URL)

	for _, service := range []fakemodel.Service{
		{Name: "codex", Token: refreshed, Account: want.Account},
		{Name: "copilot", Token: want.CopilotToken},
	} {
		model := service.Start(complete("Logged in."))
		t.Cleanup(model.Close)
		user{t, dir}.run(0, model, "--provider", service.Name, "Say hello.")
		if got := model.Requests()[0].Header.Get("Authorization"); got != "Bearer "+service.Token {
			t.Errorf("%s was first sent %q, want %s", service.Name, got, service.Token)
		}
	}
}

// moveIssuer changes the address at which the stored log-ins are refreshed.
func moveIssuer(t *testing.T, dir, from, to string) {
	t.Helper()
	for _, name := range []string{"codex.json", "copilot.json"} {
		path := filepath.Join(dir, "data", "auth", name)
		data, err := os.ReadFile(path)
		must(t, err)
		if !bytes.Contains(data, []byte(from)) {
			t.Fatalf("%s doesn't name %s: %s", name, from, data)
		}
		must(t, os.WriteFile(path, bytes.ReplaceAll(data, []byte(from), []byte(to)), 0o600))
	}
}
