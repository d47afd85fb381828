package hosted

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/client"
	"github.com/berth/berth/internal/fakemodel"
	"github.com/berth/berth/internal/testbed"
)

func TestTenantsSeeOnlyTheirOwnProvider(t *testing.T) {
	refusals := map[string]fakemodel.Turn{
		"prompt": fakemodel.Refuse(400, "invalid", "this prompt is too odd"),
		"key":    fakemodel.Refuse(401, "denied", "hunter2 is wrong"),
		"query":  fakemodel.Refuse(400, "invalid", "no route for chat?token=hunter2"),
		"host":   fakemodel.Refuse(400, "invalid", "127.0.0.1 says no"),
		"echo":   fakemodel.Refuse(400, "invalid", "hunter2 is no valid key"),
		"busy":   fakemodel.Status(503, http.Header{"Retry-After-Ms": {"1"}}, "hunter2 is down"),
	}
	model := fakemodel.StartFunc(func(r fakemodel.Request) fakemodel.Turn { return refusals[r.Messages[len(r.Messages)-1].Content] })
	t.Cleanup(model.Close)
	server := apiServer{testbed.Serve(t, testbed.ServeOptions{Flags: []string{
		"--base-url", model.URL() + "?token=hunter2", "--embedding-model", "vectors", "--max-attempts", "2", "--script-limit", "2k", "--pool", "0",
	}})}
	shared, keyed := server.tenant(t, client.TenantSettings{}), server.tenant(t, client.TenantSettings{})
	keyed.ok(keyed.SetProviderKey(keyed.ctx, keyed.name, "own-key"))
	own := server.tenant(t, client.TenantSettings{BaseURL: model.URL()})
	sessions := map[string]string{shared.name: shared.session(), keyed.name: keyed.session(), own.name: own.session()}
	seen := map[string]uint64{}
	fails := func(u apiUser, text string, parts ...string) {
		t.Helper()
		u.send("POST", "/v1/sessions/"+sessions[u.name]+"/messages", `{"text": "`+text+`"}`).want(202)
		end := apiAwait[*coordinator.TaskFinished](u, sessions[u.name], seen[u.name])
		seen[u.name] = end.Seq
		contains(t, end.Error, parts...)
	}

	fails(shared, "prompt", "400 Bad Request: this prompt is too odd")
	fails(shared, "key", "401 Unauthorized", "the operator's log")
	fails(shared, "query", "no route for [address]")
	fails(shared, "host", "[address] says no")
	fails(shared, "echo", "400 Bad Request")
	fails(shared, "busy", "attempt 2 (the operator's --max-attempts)", "503")
	fails(keyed, "key", "401 Unauthorized", "the tenant's provider key")
	fails(own, "key", model.URL(), "hunter2 is wrong", "set the tenant's provider key")
	model.Close()
	fails(shared, "gone", "gave no whole answer")
	contains(t, shared.run(sessions[shared.name], `await writeFile("a.py", "def f(): pass"); return search("f")`), "gave no whole answer")
	fails(own, "gone", model.URL(), "check the tenant's base_url")

	address := got(url.Parse(model.URL())).in(t)
	for _, u := range []apiUser{shared, keyed} {
		events := u.send("GET", "/v1/sessions/"+sessions[u.name]+"/events", "").want(200).body
		for _, secret := range []string{address.Hostname(), "hunter2", "OPENAI_API_KEY", "--base-url"} {
			if strings.Contains(events, secret) {
				t.Errorf("the tenant sees %s in %s", secret, events)
			}
		}
	}
	testbed.Eventually(t, "the operator's log has the URL", func() bool { return strings.Contains(server.Log(), model.URL()+" answered 401") })
	if strings.Contains(server.Log(), "token=hunter2") {
		t.Errorf("the log has the URL's query: %s", server.Log())
	}

	_, err := shared.Execute(shared.ctx, sessions[shared.name], client.Script{Script: strings.Repeat("1", 3000)})
	shared.refused(err, 413, "(the operator's --script-limit)")
}
