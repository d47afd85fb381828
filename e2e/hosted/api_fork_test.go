package hosted

import (
	"testing"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/client"
)

func (server apiServer) testHibernateAndFork(t *testing.T) {
	t.Parallel()
	const key = "Idempotency-Key"
	u := server.tenant(t, client.TenantSettings{MaxSessions: 3})
	shell := cliNewUser(t, nil, "BERTH_SERVER="+server.URL, "BERTH_API_KEY="+u.key)
	session := u.session()
	root := "/v1/sessions/" + session

	u.ok(u.Message(u.ctx, session, apiHold))
	apiAwait[*coordinator.ScriptStart](u, session, 0)
	for _, verb := range []string{"hibernate", "fork"} {
		u.send("POST", root+"/"+verb, "", key, verb).want(409, "task")
		shell.refused("sessions "+verb+" "+session, "task")
		shell.refused("sessions "+verb, "one session's id")
		shell.refused("sessions "+verb+" nope", "nope")
		cliNewUser(t, nil).refused("sessions "+verb+" "+session, "needs --server")
	}
	u.send("PUT", root+"/files/go", "kept").want(204)
	apiAwait[*coordinator.TaskFinished](u, session, 0)

	// A repeat gets the first answer, and leaves a session that has woken awake.
	asleep := u.send("POST", root+"/hibernate", "", key, "hibernate").want(200, `"state":"hibernated"`, `"node":""`)
	if content := u.read(u.File(u.ctx, session, "go")); content != "kept" {
		t.Errorf("the woken session has %q", content)
	}
	u.send("POST", root+"/hibernate", "{}", key, "other").want(200)
	u.run(session, "1")
	u.send("POST", root+"/hibernate", "", key, "hibernate").want(200, asleep.body)
	u.send("GET", root, "").want(200, `"state":"idle"`)

	first := u.send("POST", root+"/fork", "", key, "fork").want(201, `"parent":"`+session+`"`)
	u.send("POST", root+"/fork", "", key, "fork").want(201, first.body)

	second := shell.out("sessions fork " + session[:8])
	if fork := got(u.Session(u.ctx, second)).in(t); fork.Parent != session || second == first.field("id") {
		t.Errorf("the command made %+v", fork)
	}
	if content := u.read(u.File(u.ctx, second, "go")); content != "kept" {
		t.Errorf("the fork has %q", content)
	}
	u.send("POST", root+"/fork", "").want(429, "max_sessions")

	if stored := cliJSON[client.Session](shell, "sessions hibernate "+second); len(stored) != 1 || stored[0].State != client.StateHibernated {
		t.Errorf("the command printed %+v", stored)
	}
	contains(t, shell.out("sessions"), "hibernated")
}
