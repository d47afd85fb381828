package hosted

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/client"
	"github.com/berth/berth/internal/testbed"
)

func (server apiServer) testIdempotency(t *testing.T) {
	t.Parallel()
	const key = "Idempotency-Key"
	u, other, admin := server.tenant(t, client.TenantSettings{MaxSessions: 2}), server.tenant(t, client.TenantSettings{}), server.admin(t)
	twice := func(u apiUser, path, body, value string, status int) apiAnswer {
		t.Helper()
		first, second := u.send("POST", path, body, key, value).want(status), u.send("POST", path, body, key, value).want(status)
		if first.body != second.body || first.header.Get("Content-Type") != second.header.Get("Content-Type") {
			t.Errorf("POST %s gave %s, and then %s", path, first.body, second.body)
		}
		return second
	}

	// Requests that race are one request.
	answers := make([]apiAnswer, 6)
	var racing sync.WaitGroup
	for i := range answers {
		racing.Go(func() { answers[i] = u.send("POST", "/v1/sessions", "", key, "create").want(201) })
	}
	racing.Wait()
	session := twice(u, "/v1/sessions", "", "create", 201).field("id")
	for _, answer := range answers {
		answer.want(201, session)
	}
	if all := got(u.Sessions(u.ctx, "", 0)).in(t).Sessions; len(all) != 1 {
		t.Fatalf("one key made the sessions %+v", all)
	}
	root := "/v1/sessions/" + session

	// A key belongs to one request of one tenant.
	u.send("POST", "/v1/sessions", `{"model": "large"}`, key, "create").want(422, key)
	u.send("POST", root+"/cancel", "", key, "create").want(422, key)
	u.send("POST", "/v1/sessions", "", key, strings.Repeat("k", 256)).want(400, key)
	if other.send("POST", "/v1/sessions", "", key, "create").want(201).field("id") == session {
		t.Error("another tenant got the first one's answer")
	}

	// A script outlives a client that leaves, and the retry gets its result.
	script := `{"script": "return await bash('echo ran >> count; until [ -e go ]; do sleep 0.01; done; cat count')"}`
	leaving, leave := context.WithCancel(u.ctx)
	req := got(http.NewRequestWithContext(leaving, http.MethodPost, server.URL+root+"/execute", strings.NewReader(script))).in(t)
	req.Header = http.Header{"Authorization": {"Bearer " + u.key}, key: {"run"}}
	racing.Go(func() {
		if resp, err := http.DefaultClient.Do(req); err == nil {
			t.Errorf("the script ended early, with %s", resp.Status)
			resp.Body.Close()
		}
	})
	apiAwait[*coordinator.ScriptStart](u, session, 0)
	leave()
	racing.Wait()
	u.ok(u.PutFile(u.ctx, session, "go", strings.NewReader("")))
	if out := twice(u, root+"/execute", script, "run", 200).field("output"); strings.TrimSpace(out) != "ran" {
		t.Errorf("the script ran as %q", out)
	}

	twice(u, root+"/messages", `{"text": "Once."}`, "message", 202)
	apiAwait[*coordinator.TaskFinished](u, session, 0)
	u.send("POST", root+"/messages", `{"text": "Once."}`, key, "message").want(202)
	if log := u.send("GET", root+"/events", "").body; strings.Count(log, `"type":"user.message"`) != 1 {
		t.Errorf("want one message in %s", log)
	}

	// An answer with an API key in it is replayed too.
	name := u.name + "-twin"
	if twice(admin, "/v1/tenants", `{"name": "`+name+`"}`, name, 201).header.Get("Idempotent-Replayed") != "true" {
		t.Error("a replay is not marked as one")
	}
	twice(u, "/v1/tenants/"+u.name+"/keys", "", "key", 201)

	// A refusal is not remembered, and a record goes with what it is about.
	u.session()
	u.send("POST", "/v1/sessions", "", key, "third").want(429)
	u.ok(u.DeleteSession(u.ctx, session))
	third := u.send("POST", "/v1/sessions", "", key, "third").want(201).field("id")
	for _, used := range []string{"create", "run", "message"} {
		testbed.Eventually(t, "the session's records are purged", func() bool {
			return u.send("POST", "/v1/sessions/"+third+"/cancel", "", key, used).status == http.StatusAccepted
		})
	}
	u.ok(admin.DeleteTenant(u.ctx, name))
	admin.send("POST", "/v1/tenants", `{"name": "`+name+`", "max_tasks": 1}`, key, name).want(201)
}
