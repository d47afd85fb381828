package stored

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/berth/berth/coordinator/client"
	"github.com/berth/berth/internal/expect"
	"github.com/berth/berth/internal/fakemodel"
	"github.com/berth/berth/internal/testbed"
	"github.com/berth/berth/internal/treetest"
)

// secretHost is never contacted.
const secretHost = "packages.invalid"

// recordServer has a server store a tenant and its hibernated session in dir,
// and packs that as f.
func recordServer(t *testing.T, f fixture, dir string) serverRecord {
	t.Helper()
	r := serverRecord{
		Tenant: "acme", ProviderKey: "fake-provider-key",
		Command: "/greet the future", Prompt: "Say hello to the future.",
	}
	model := fakemodel.Service{Name: "compat", Token: r.ProviderKey}.Start(
		fakemodel.Reply{Text: "I'll write the files.", Calls: []fakemodel.Call{fakemodel.Execute(script(t, "server_work"))}}.Turn(),
		fakemodel.Script(`await removeFile("draft.txt")`),
		fakemodel.Script(`await removeFile("greeting.txt")`),
		complete("Greeted."),
	)
	defer model.Close()
	must(t, treetest.Tree{"server/secret.key": "fake-secret-key-for-the-stored-data-tests\n"}.Write(dir))
	server, ctx := serve(t, dir, "--ask", "removeFile"), t.Context()

	c := tenant{t: t, url: server.URL}
	c.Client, c.key = server.Tenant(t, client.NewTenant{Name: r.Tenant, TenantSettings: client.TenantSettings{
		MaxSessions: 1, MaxTasks: 2, MaxTokens: 1e6, MaxDisk: 1e9, MaxRate: 1000,
		Images: []string{"berth-sandbox"}, Models: []string{modelName}, AllowHosts: []string{secretHost},
		Provider: "compat", BaseURL: model.URL(),
	}})
	must(t, c.SetProviderKey(ctx, r.Tenant, r.ProviderKey))
	must(t, c.PutSecret(ctx, r.Tenant, client.Secret{Name: "TOKEN", Host: secretHost, Header: "X-Token", Value: "fake-secret-value"}))
	must(t, c.PutDefinition(ctx, r.Tenant, client.Commands, client.Definition{Name: "greet", Text: "Say hello to $ARGUMENTS."}))
	must(t, c.PutDefinition(ctx, r.Tenant, client.Agents, client.Definition{Name: "reader", Text: "---\ndescription: Finds typos.\n---\nRead with care."}))

	session, err := c.CreateSession(ctx, client.NewSession{})
	must(t, err)
	r.Key, r.Session = c.key, session.ID
	must(t, c.PutFile(ctx, r.Session, "greeting.txt", strings.NewReader("hello\n")))
	must(t, c.PutFile(ctx, r.Session, "draft.txt", strings.NewReader("hi\n")))
	must(t, c.MarkBase(ctx, r.Session))
	c.task(r.Session, "/greet the world", 0, true, false)
	r.History, r.Diff = lastHistory(model), c.diff(r.Session)
	r.Probe.Script = script(t, "server_probe")
	r.Probe.Result = c.execute(r.Session, r.Probe.Script)
	expect.Contains(t, string(r.Probe.Result), "bin/greet f 755", "link l 777 greeting.txt", "a report", "Greet again", "has a placeholder")
	expect.Contains(t, r.Diff, "-hello\n+hello, world\n", "-hi\n")
	_, err = c.Hibernate(ctx, r.Session)
	must(t, err)
	setBaseURL(t, server, r.Tenant, "https://models.invalid/v1") // the stand-in's port won't last

	r.Answers = c.answers(r.Tenant, r.Session)
	expect.Contains(t, string(r.Answers["/v1/sessions/"+r.Session+"/events"]), `"allow":true`, `"allow":false`)
	page, err := c.Events(ctx, r.Session, 0, 0)
	must(t, err)
	r.LastSeq = page.Next

	// The session's time of last use is stored only as the server lets go of it.
	stop(t, server)
	server.Restart(t)
	r.Answers["/v1/sessions"] = c.get("/v1/sessions")
	expect.Contains(t, string(r.Answers["/v1/sessions"]), r.Session, `"hibernated"`, `"completed"`, "the world", modelName, secretHost)
	stop(t, server)
	f.pack(t, dir)
	return r
}

func stop(t *testing.T, server *testbed.Server) {
	t.Helper()
	if status := server.Terminate(); status != 0 {
		t.Fatalf("the server exited with %d", status)
	}
}

// answers returns what the tenant can read without waking its session.
func (c tenant) answers(name, session string) map[string]json.RawMessage {
	c.t.Helper()
	own := "/v1/tenants/" + name
	answers := map[string]json.RawMessage{}
	for _, path := range []string{
		own, own + "/keys", own + "/secrets", own + "/commands", own + "/agents", own + "/usage",
		"/v1/sessions/" + session + "/events",
	} {
		answers[path] = c.get(path)
	}

	// A migration may change how much room the same data takes.
	var usage map[string]json.RawMessage
	must(c.t, json.Unmarshal(answers[own+"/usage"], &usage))
	delete(usage, "disk_bytes")
	answers[own+"/usage"] = encode(c.t, usage)
	return answers
}
