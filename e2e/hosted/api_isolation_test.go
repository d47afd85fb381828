package hosted

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/client"
)

// apiRoutes says what each route answers when its path names one tenant's
// things, and the key is another's. The test fails if the service has a route
// that is not here.
var apiRoutes = map[string]struct {
	stranger int
	body     string
	open     bool // it needs no key
}{
	"GET /healthz":      {stranger: 200, open: true},
	"GET /readyz":       {stranger: 200, open: true},
	"GET /openapi.json": {stranger: 200, open: true},
	"GET /metrics":      {stranger: 403},
	"GET /v1/me":        {stranger: 200},
	"POST /mcp":         {stranger: 404, body: `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"execute","arguments":{"script":"1"}}}`},

	"GET /v1/tenants":                             {stranger: 403},
	"POST /v1/tenants":                            {stranger: 403, body: `{"name":"intruder"}`},
	"GET /v1/tenants/{tenant}":                    {stranger: 404},
	"PATCH /v1/tenants/{tenant}":                  {stranger: 404, body: `{"max_sessions":1}`},
	"DELETE /v1/tenants/{tenant}":                 {stranger: 404},
	"GET /v1/tenants/{tenant}/usage":              {stranger: 404},
	"GET /v1/tenants/{tenant}/keys":               {stranger: 404},
	"POST /v1/tenants/{tenant}/keys":              {stranger: 404},
	"DELETE /v1/tenants/{tenant}/keys/{key}":      {stranger: 404},
	"PUT /v1/tenants/{tenant}/provider-key":       {stranger: 404, body: `{"key":"the-strangers-key"}`},
	"DELETE /v1/tenants/{tenant}/provider-key":    {stranger: 404},
	"GET /v1/tenants/{tenant}/secrets":            {stranger: 404},
	"PUT /v1/tenants/{tenant}/secrets/{name}":     {stranger: 404, body: `{"host":"host.invalid","header":"X-Key","value":"the-strangers-value"}`},
	"DELETE /v1/tenants/{tenant}/secrets/{name}":  {stranger: 404},
	"GET /v1/tenants/{tenant}/commands":           {stranger: 404},
	"PUT /v1/tenants/{tenant}/commands/{name}":    {stranger: 404, body: `{"text":"Changed."}`},
	"DELETE /v1/tenants/{tenant}/commands/{name}": {stranger: 404},
	"GET /v1/tenants/{tenant}/agents":             {stranger: 404},
	"PUT /v1/tenants/{tenant}/agents/{name}":      {stranger: 404, body: `{"text":"Changed."}`},
	"DELETE /v1/tenants/{tenant}/agents/{name}":   {stranger: 404},

	"GET /v1/sessions":                            {stranger: 200},
	"POST /v1/sessions":                           {stranger: 201},
	"GET /v1/sessions/{id}":                       {stranger: 404},
	"DELETE /v1/sessions/{id}":                    {stranger: 404},
	"POST /v1/sessions/{id}/messages":             {stranger: 404, body: `{"text":"Hello."}`},
	"POST /v1/sessions/{id}/cancel":               {stranger: 404},
	"POST /v1/sessions/{id}/approvals/{approval}": {stranger: 404, body: `{"allow":true}`},
	"POST /v1/sessions/{id}/execute":              {stranger: 404, body: `{"script":"1"}`},
	"POST /v1/sessions/{id}/hibernate":            {stranger: 404},
	"POST /v1/sessions/{id}/fork":                 {stranger: 404},
	"GET /v1/sessions/{id}/events":                {stranger: 404},
	"GET /v1/sessions/{id}/files/{path}":          {stranger: 404},
	"PUT /v1/sessions/{id}/files/{path}":          {stranger: 404, body: "changed"},
	"GET /v1/sessions/{id}/artifacts/{name}":      {stranger: 404},
	"GET /v1/sessions/{id}/archive":               {stranger: 404},
	"PUT /v1/sessions/{id}/archive":               {stranger: 404, body: strings.Repeat("\x00", 1024)},
	"GET /v1/sessions/{id}/diff":                  {stranger: 404},
	"POST /v1/sessions/{id}/base":                 {stranger: 404},
}

func (server apiServer) testIsolation(t *testing.T) {
	t.Parallel()
	owner := server.tenant(t, client.TenantSettings{AllowHosts: []string{"host.invalid"}})
	stranger := server.tenant(t, client.TenantSettings{})
	nobody, impostor, admin := server.user(t, ""), server.user(t, owner.key+"A"), server.admin(t)
	ctx := owner.ctx

	var spec struct {
		Paths map[string]map[string]struct{ Security []map[string][]string }
	}
	owner.ok(json.Unmarshal([]byte(nobody.send("GET", "/openapi.json", "").want(200).body), &spec))
	documented := 0
	for path, methods := range spec.Paths {
		for method, op := range methods {
			documented++
			if route, ok := apiRoutes[strings.ToUpper(method)+" "+path]; !ok {
				t.Errorf("apiRoutes lacks %s %s", method, path)
			} else if route.open != (len(op.Security) == 0) {
				t.Errorf("%s %s is documented with the security %v", method, path, op.Security)
			}
		}
	}
	if documented != len(apiRoutes) {
		t.Errorf("the service documents %d routes, and apiRoutes has %d", documented, len(apiRoutes))
	}

	// All that the paths name exists, so a 404 can have only one reason.
	const name = "MINE"
	session := owner.session()
	owner.bash(session, "echo private | tee "+name+" /artifacts/"+name)
	owner.ok(owner.Message(ctx, session, `js: await removeFile("`+name+`")`))
	approval := apiAwait[*coordinator.ApprovalRequested](owner, session, 0)
	owner.ok(owner.SetProviderKey(ctx, owner.name, "the-owners-key"))
	owner.ok(owner.PutSecret(ctx, owner.name, client.Secret{Name: name, Host: "host.invalid", Value: "the-owners-value"}))
	for _, kind := range []client.DefinitionKind{client.Commands, client.Agents} {
		owner.ok(owner.PutDefinition(ctx, owner.name, kind, client.Definition{Name: name, Text: "---\ndescription: Mine.\n---\nPrivate."}))
	}
	fill := strings.NewReplacer("{tenant}", owner.name, "{id}", session, "{name}", name, "{path}", name, "{approval}", approval.ID,
		"{key}", got(owner.Keys(ctx, owner.name)).in(t)[0].ID, "/mcp", "/mcp?session="+session)

	// The owner's view is all that it can get.
	view := func() map[string]string {
		seen := map[string]string{}
		for pattern := range apiRoutes {
			path, ok := strings.CutPrefix(pattern, "GET ")
			if ok && strings.Contains(path, "{") && !strings.HasSuffix(path, "/usage") {
				seen[path] = owner.send("GET", fill.Replace(path), "").want(200).body
			}
		}
		return seen
	}
	before := view()

	for pattern, route := range apiRoutes {
		method, path, _ := strings.Cut(fill.Replace(pattern), " ")
		for _, header := range [][]string{nil, {"Idempotency-Key", pattern}, {"Accept", "text/event-stream"}} {
			answer := stranger.send(method, path, route.body, header...).want(route.stranger)
			if route.stranger < 300 && (strings.Contains(answer.body, session) || strings.Contains(answer.body, owner.name)) {
				t.Errorf("%s shows the owner's things to a stranger: %s", pattern, answer.body)
			}
		}
		if route.open {
			nobody.send(method, path, "").want(http.StatusOK)
			continue
		}
		impostor.send(method, path, route.body).want(http.StatusUnauthorized)
		if nobody.send(method, path, route.body).want(http.StatusUnauthorized).header.Get("WWW-Authenticate") == "" {
			t.Errorf("%s doesn't say how to authenticate", pattern)
		}
		if strings.Contains(pattern, "/sessions") {
			admin.send(method, path, route.body).want(http.StatusForbidden)
		}
	}

	for path, after := range view() {
		if before[path] != after {
			t.Errorf("%s changed from %.300q to %.300q", path, before[path], after)
		}
	}
	taken := stranger.send("GET", "/v1/sessions/"+session, "").body
	if free := stranger.send("GET", "/v1/sessions/aaaaaaaaaaaa", "").body; strings.ReplaceAll(taken, session, "aaaaaaaaaaaa") != free {
		t.Errorf("another's session is %s, but one that doesn't exist is %s", taken, free)
	}
	owner.ok(owner.Cancel(ctx, session))
}
