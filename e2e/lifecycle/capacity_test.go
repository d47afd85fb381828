package lifecycle

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/client"
	"github.com/berth/berth/internal/size"
	"github.com/berth/berth/internal/testbed"
)

func TestTenantsTakeTurnsAtTasks(t *testing.T) {
	t.Parallel()
	server := serve(t, "--max-tasks", "1")
	flood, _ := server.Tenant(t, client.NewTenant{Name: "flood"})
	modest, _ := server.Tenant(t, client.NewTenant{Name: "modest"})
	first, second, withdrawn := newSession(t, server.DataDir, flood), newSession(t, server.DataDir, flood), newSession(t, server.DataDir, flood)
	late := newSession(t, server.DataDir, modest)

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
	idle, busy, queued := newSession(t, server.DataDir, c), newSession(t, server.DataDir, c), newSession(t, server.DataDir, c)

	idle.exec(`await writeFile({path: "note", content: "kept"})`)
	idle.exec(`await bash("head -c 32M /dev/zero > large")`)
	download, err := c.File(t.Context(), idle.id, "large")
	must(t, err)
	defer download.Close()
	if _, err = impatient.Execute(t.Context(), busy.id, client.Script{Script: "1"}); client.Status(err) != http.StatusTooManyRequests {
		t.Errorf("a script got %v while the only container served a download", err)
	}
	if n, err := io.Copy(io.Discard, download); n != 32*size.MiB {
		t.Errorf("the download ended after %d bytes: %v", n, err)
	}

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

func TestStreamOfScriptsMakesWayForAnotherTenant(t *testing.T) {
	t.Parallel()
	server := serve(t, "--capacity", "2")
	_, key := server.Tenant(t, client.NewTenant{Name: "flood"})
	flood, err := client.New(server.URL, key, client.WithRetry(0))
	must(t, err)
	modest, _ := server.Tenant(t, client.NewTenant{Name: "modest"})

	var loops sync.WaitGroup
	defer loops.Wait()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	for range 2 {
		s := newSession(t, server.DataDir, flood)
		s.exec("return 1")
		for range 2 { // one always waits, so the session is never idle
			loops.Go(func() {
				for ctx.Err() == nil {
					if _, err := flood.Execute(ctx, s.id, client.Script{Script: "await sleep(200)"}); err != nil {
						time.Sleep(200 * time.Millisecond)
					}
				}
			})
		}
	}
	s := newSession(t, server.DataDir, modest)
	s.say(`return "got a share"`)
	s.wantSummary("got a share")
}
