package hosted

import (
	"bytes"
	"encoding/base64"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/client"
	"github.com/berth/berth/internal/fakemodel"
)

func (server apiServer) testManagement(t *testing.T) {
	t.Parallel()
	admin := server.admin(t)
	ctx := admin.ctx
	created := admin.send("POST", "/v1/tenants", `{"name": "acme", "max_sessions": 3, "max_tasks": 2, "models": ["large"]}`).want(201, `"name":"acme"`)
	u := server.user(t, created.field("key"))
	admin.send("POST", "/v1/tenants", `{"name": "ACME"}`).want(409)
	admin.send("POST", "/v1/tenants", `{"name": "a/b"}`).want(400, "name")
	admin.send("POST", "/v1/tenants", `{"name": "b", "max_sessions": -1}`).want(422, "max_sessions")

	if me := got(u.Me(ctx)).in(t); me.Admin || me.Tenant.Name != "acme" || !slices.Equal(me.Models, []string{"large"}) {
		t.Errorf("the tenant is %+v", me)
	}
	if me := got(admin.Me(ctx)).in(t); !me.Admin || me.Tenant != nil {
		t.Errorf("the admin is %+v", me)
	}
	if all := got(admin.Tenants(ctx)).in(t); !slices.ContainsFunc(all, func(t client.Tenant) bool { return t.Name == "acme" && t.Key == "" }) {
		t.Errorf("want acme, without its key, in %+v", all)
	}

	admin.send("PATCH", "/v1/tenants/acme", `{"max_tasks": null, "Max_Disk": 1000000000, "allow_hosts": []}`).want(200)
	got(admin.UpdateTenant(ctx, "acme", client.TenantPatch{MaxTokens: new(int64(5)), Models: new([]string)})).in(t)
	admin.send("PATCH", "/v1/tenants/acme", `{"max_sessions": 9, "provider": "other"}`).want(400, "provider")
	admin.send("PATCH", "/v1/tenants/acme", `{"max_session": 9}`).want(422, "max_session")
	u.send("PATCH", "/v1/tenants/acme", `{"max_sessions": 9}`).want(403)
	u.send("DELETE", "/v1/tenants/acme", "").want(403)
	want := client.TenantSettings{MaxSessions: 3, MaxDisk: 1e9, MaxTokens: 5, AllowHosts: []string{}}
	if now := got(u.Tenant(ctx, "acme")).in(t).TenantSettings; !reflect.DeepEqual(now, want) {
		t.Errorf("the settings are %+v, want %+v", now, want)
	}

	// A new tenant of the same name has nothing of the old one's.
	session := u.session()
	u.ok(admin.DeleteTenant(ctx, "acme"))
	u.send("GET", "/v1/me", "").want(401)
	admin.send("GET", "/v1/tenants/acme", "").want(404)
	heir := server.user(t, got(admin.CreateTenant(ctx, client.NewTenant{Name: "acme"})).in(t).Key)
	heir.send("GET", "/v1/sessions/"+session, "").want(404)
	u.send("GET", "/v1/me", "").want(401)
}

func (server apiServer) testKeys(t *testing.T) {
	t.Parallel()
	u := server.tenant(t, client.TenantSettings{})
	key := got(u.CreateKey(u.ctx, u.name, "for CI")).in(t)
	if keys := got(u.Keys(u.ctx, u.name)).in(t); len(keys) != 2 || keys[1].Label != "for CI" || keys[1].Key != "" {
		t.Errorf("the keys are %+v", keys)
	}
	ci := server.user(t, key.Key)
	session := ci.session()
	stream := ci.open("GET", "/v1/sessions/"+session+"/events", nil, "Accept", "text/event-stream") //nolint:bodyclose // read closes it

	u.ok(u.RevokeKey(u.ctx, u.name, key.ID))
	ci.send("GET", "/v1/sessions", "").want(401, "revoked")
	u.refused(u.RevokeKey(u.ctx, u.name, key.ID), 404, "key")
	u.ok(u.Message(u.ctx, session, "Not for the old key."))
	if seen := ci.read(stream.Body, nil); strings.Contains(seen, "data:") {
		t.Errorf("a revoked key's stream went on with %q", seen)
	}
}

func (server apiServer) testAllowance(t *testing.T) {
	t.Parallel()
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "welcome") }))
	defer site.Close()
	host := site.Listener.Addr().String()
	u := server.tenant(t, client.TenantSettings{Models: []string{"large"}, AllowHosts: []string{host}})
	for part, spec := range map[string]client.NewSession{
		"large":         {Model: "small"},
		"berth-sandbox": {Image: "another-image"},
		host:            {AllowHosts: []string{"host.invalid"}},
	} {
		u.refused(got(u.CreateSession(u.ctx, spec)).err, 403, part)
	}

	fetch := "curl -s " + site.URL
	usual := got(u.CreateSession(u.ctx, client.NewSession{})).in(t)
	if usual.Model != "large" || u.bash(usual.ID, fetch) != "welcome" {
		t.Errorf("the session %+v lacks its tenant's model or host", usual)
	}
	narrow := got(u.CreateSession(u.ctx, client.NewSession{AllowHosts: []string{}})).in(t)
	if out := u.bash(narrow.ID, fetch+" || true"); strings.Contains(out, "welcome") {
		t.Errorf("a session without hosts got %q", out)
	}
}

func (server apiServer) testDefinitions(t *testing.T) {
	t.Parallel()
	model := fakemodel.StartFunc(apiModel)
	defer model.Close()
	u := server.tenant(t, client.TenantSettings{BaseURL: model.URL()})
	definitions := map[client.DefinitionKind]client.Definition{
		client.Commands: {Name: "greet", Text: "Say hello to $ARGUMENTS."},
		client.Agents:   {Name: "proofreader", Text: "---\ndescription: Finds typos.\n---\nRead with care."},
	}
	for kind, definition := range definitions {
		u.ok(u.PutDefinition(u.ctx, u.name, kind, definition))
		if all := got(u.Definitions(u.ctx, u.name, kind)).in(t); !slices.Equal(all, []client.Definition{definition}) {
			t.Errorf("the %s are %+v", kind, all)
		}
	}
	u.send("PUT", "/v1/tenants/"+u.name+"/commands/one", `{"name": "two", "text": "Hello."}`).want(400, "two")

	session := u.session()
	u.ok(u.Message(u.ctx, session, "/greet the world"))
	if finished := apiAwait[*coordinator.TaskFinished](u, session, 0); !strings.Contains(finished.Summary, "Say hello to the world.") {
		t.Fatalf("the command ended with %+v", finished)
	}
	request := model.Requests()[0]
	if !bytes.Contains(request.Body, []byte("proofreader")) {
		t.Error("the model was not told of the tenant's agent")
	}
	if strings.Contains(request.Header.Get("Authorization"), apiProviderKey) {
		t.Error("the tenant's endpoint got the server's key")
	}

	for kind, definition := range definitions {
		u.ok(u.DeleteDefinition(u.ctx, u.name, kind, definition.Name))
		u.send("GET", "/v1/tenants/"+u.name+"/"+string(kind), "").want(200, `"`+string(kind)+`":[]`)
	}
}

func (server apiServer) testSecrets(t *testing.T) {
	t.Parallel()
	const providerKey, value = "a-tenants-own-provider-key", "a-tenants-own-secret-value"
	model := fakemodel.Service{Name: "compat", Token: providerKey}.StartFunc(apiModel)
	defer model.Close()
	u := server.tenant(t, client.TenantSettings{BaseURL: model.URL(), AllowHosts: []string{"host.invalid"}})
	u.ok(u.SetProviderKey(u.ctx, u.name, providerKey))
	u.ok(u.PutSecret(u.ctx, u.name, client.Secret{Name: "TOKEN", Host: "host.invalid", Value: value}))
	u.refused(u.PutSecret(u.ctx, u.name, client.Secret{Name: "OTHER", Host: "other.invalid", Value: value}), 403, "other.invalid")
	if all := got(u.Secrets(u.ctx, u.name)).in(t); !slices.Equal(all, []client.Secret{{Name: "TOKEN", Host: "host.invalid"}}) {
		t.Errorf("the secrets are %+v", all)
	}

	session := u.session()
	u.ok(u.Message(u.ctx, session, `js: return await bash("env | tee env.txt | grep TOKEN=")`))
	if finished := apiAwait[*coordinator.TaskFinished](u, session, 0); !strings.Contains(finished.Summary, "TOKEN=") {
		t.Errorf("the task with the tenant's own key and secret ended with %+v", finished)
	}

	// This key is in an answer that is stored for replay.
	replayable := got(server.Client(t, u.key).CreateKey(u.ctx, u.name, "")).in(t).Key
	places := map[string]string{
		"the log":        server.Log(),
		"the tenant":     u.send("GET", "/v1/tenants/"+u.name, "").want(200, `"has_provider_key":true`).body,
		"a refusal":      u.send("PUT", "/v1/tenants/"+u.name+"/provider-key", `{"key": "`+providerKey+`", "typo": 1}`).want(422).body,
		"a syntax error": u.send("PUT", "/v1/tenants/"+u.name+"/provider-key", `{"key": "`+providerKey+`"`).want(400).body,
	}
	stored := false
	u.ok(filepath.WalkDir(server.DataDir, func(path string, entry fs.DirEntry, err error) error {
		// Other tests remove files meanwhile, and make huge empty ones.
		if info, statErr := os.Lstat(path); err == nil && statErr == nil && entry.Type().IsRegular() && info.Size() < 64<<20 {
			content, _ := os.ReadFile(path)
			places[path] = string(content)
			stored = stored || bytes.Contains(content, []byte(u.name))
		}
		return nil
	}))
	if !stored {
		t.Fatal("the search of the data directory doesn't even find the tenant")
	}
	for _, secret := range []string{providerKey, value, u.key, replayable, server.AdminKey, apiProviderKey, apiSecretKey} {
		forms := []string{secret}
		for skip := range 3 { // base64 has three forms of one text
			forms = append(forms, base64.StdEncoding.EncodeToString([]byte(secret[skip:skip+(len(secret)-skip)/3*3])))
		}
		for place, content := range places {
			if slices.ContainsFunc(forms, func(form string) bool { return strings.Contains(content, form) }) {
				t.Errorf("%s has %q in it", place, secret)
			}
		}
	}

	u.ok(u.DeleteSecret(u.ctx, u.name, "TOKEN"))
	u.ok(u.DeleteProviderKey(u.ctx, u.name))
	u.send("GET", "/v1/tenants/"+u.name, "").want(200, `"has_provider_key":false`)
	u.send("GET", "/v1/tenants/"+u.name+"/secrets", "").want(200, `"secrets":[]`)
}
