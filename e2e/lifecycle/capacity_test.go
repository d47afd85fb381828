package lifecycle

import (
	"errors"
	"net/http"
	"testing"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/client"
	"github.com/berth/berth/internal/testbed"
)

func TestTenantsTakeTurnsAtTasks(t *testing.T) {
	t.Parallel()
	server := serve(t, "--max-tasks", "1")
	flood, _ := server.Tenant(t, client.NewTenant{Name: "flood"})
	modest, _ := server.Tenant(t, client.NewTenant{Name: "modest"})
	first, second, withdrawn := newSession(t, server, flood), newSession(t, server, flood), newSession(t, server, flood)
	late := newSession(t, server, modest)

	first.say(gated)
	first.awaitGate()
	for _, s := range []*session{second, withdrawn, late} {
		s.say(gated)
	}
	must(t, flood.Cancel(t.Context(), withdrawn.id))
	if events, end := withdrawn.finish(); end.Status != coordinator.TaskCancelled || len(only[*coordinator.UserMessage](events)) != 1 {
		t.Errorf("a task that was cancelled in the queue ended as %+v, after %d events", end, len(events))
	}
	testbed.Eventually(t, "both are in the queue", func() bool { return readMetrics(t, server)["berth_waiting_tasks"] == 2 })

	first.openGate()
	late.awaitGate()
	if state := second.state(); state != client.StateQueued {
		t.Errorf("the flood's second task is %s while the modest tenant's runs", state)
	}
	late.openGate()
	second.awaitGate()
}

func TestFullNodeEvictsQueuesOrRefuses(t *testing.T) {
	t.Parallel()
	server := serve(t, "--capacity", "1")
	c, key := server.Tenant(t, client.NewTenant{Name: "acme"})
	impatient, err := client.New(server.URL, key, client.WithRetry(0))
	must(t, err)
	idle, busy, queued := newSession(t, server, c), newSession(t, server, c), newSession(t, server, c)

	idle.exec(`await writeFile({path: "note", content: "kept"})`)
	busy.say(gated)
	busy.awaitGate()
	_, err = impatient.Execute(t.Context(), idle.id, client.Script{Script: "1"})
	if refusal, _ := errors.AsType[*client.Error](err); client.Status(err) != http.StatusTooManyRequests || refusal.RetryAfter == 0 {
		t.Errorf("a script with no room got %v", err)
	}
	queued.say(`return "got room"`)
	if state := queued.state(); state != client.StateQueued {
		t.Errorf("a task with no room is %s", state)
	}

	busy.openGate()
	queued.wantSummary("got room")
	if got := idle.exec(`return readFile("note")`); got != "kept" {
		t.Errorf("the evicted session's file has %q", got)
	}
}
