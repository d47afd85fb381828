package stored

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/berth/berth/internal/treetest"
)

// recordLogin logs in to both services in dir, and packs that as f.
func recordLogin(t *testing.T, f fixture, dir string) loginRecord {
	t.Helper()
	r := loginRecord{ClientID: "fake-client", Account: "fake-account", RefreshToken: "fake-refresh-token", CopilotToken: "fake-copilot-token"}
	claims := fmt.Appendf(nil, `{"exp":1700000000,"chatgpt_account_id":%q}`, r.Account)
	expired := "fake." + base64.RawURLEncoding.EncodeToString(claims) + ".fake"
	mux := http.NewServeMux()
	for path, body := range map[string]string{
		"/api/accounts/deviceauth/usercode": `{"device_auth_id":"device","user_code":"AB-12","interval":"1"}`,
		"/api/accounts/deviceauth/token":    `{"authorization_code":"code","code_verifier":"verifier"}`,
		"/oauth/token":                      fmt.Sprintf(`{"access_token":%q,"refresh_token":%q}`, expired, r.RefreshToken),
		"/login/device/code":                `{"device_code":"device","user_code":"CD-34","interval":1}`,
		"/login/oauth/access_token":         fmt.Sprintf(`{"access_token":%q}`, r.CopilotToken),
	} {
		mux.HandleFunc("POST "+path, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, body) })
	}
	issuer := httptest.NewServer(mux)
	defer issuer.Close()

	must(t, treetest.Tree{"workspace/greeting.txt": "hello\n"}.Write(dir))
	for _, service := range []string{"codex", "copilot"} {
		user{t, dir}.command(0, "login", service, "--auth-url", issuer.URL, "--client-id", r.ClientID)
	}
	moveIssuer(t, dir, issuer.URL, authURL)
	f.pack(t, dir)
	return r
}
