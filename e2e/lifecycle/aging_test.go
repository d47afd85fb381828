package lifecycle

import (
	"net/http"
	"testing"

	"github.com/berth/berth/coordinator/client"
	"github.com/berth/berth/internal/testbed"
)

func TestIdleContainerStopsAndOldSessionExpires(t *testing.T) {
	t.Parallel()
	server := serve(t, "--idle-timeout", "500ms")
	c, _ := server.Tenant(t, client.NewTenant{Name: "acme"})
	s := newSession(t, server.DataDir, c)
	if described, err := c.Session(t.Context(), s.id); err != nil || described.Node != "" {
		t.Errorf("an unused session is %+v, %v", described, err)
	}
	s.exec(`await bash("echo kept > runs-ID; sleep 1000 > /dev/null 2>&1 &")`)
	testbed.Eventually(t, "the container has stopped", func() bool {
		metrics := readMetrics(t, server)
		return metrics["berth_containers"] == 0 && metrics["berth_warm_containers"] == 1 && len(server.Containers(t)) == 1
	})
	if got := s.exec(`return bash("cat runs-ID; grep -lx sleep /proc/[0-9]*/comm; true")`); got != "kept" {
		t.Errorf("the session came back with %q, want its file and no process", got)
	}

	server.Options.Flags = append(server.Options.Flags, "--retention", "1s")
	server.Restart(t)
	testbed.Eventually(t, "the session has expired", func() bool {
		_, err := c.Session(t.Context(), s.id)
		return client.Status(err) == http.StatusNotFound && s.workspace() == ""
	})
}

func TestDeletingStopsAndPurges(t *testing.T) {
	t.Parallel()
	server := serve(t)
	c, _ := server.Tenant(t, client.NewTenant{Name: "acme"})
	first, second := newSession(t, server.DataDir, c), newSession(t, server.DataDir, c)
	for _, s := range []*session{first, second} {
		s.say(gated)
		s.awaitGate()
	}

	must(t, c.DeleteSession(t.Context(), first.id))
	if first.workspace() != "" || second.workspace() == "" || storedEvents(t, server, first.id) > 0 || storedEvents(t, server, second.id) == 0 {
		t.Error("deleting a session did not remove its files and log, and only those")
	}
	must(t, server.Client(t, server.AdminKey).DeleteTenant(t.Context(), "acme"))
	testbed.Eventually(t, "the tenant's files and logs are gone", func() bool { // the reconciler may get there first
		return second.workspace() == "" && storedEvents(t, server, second.id) == 0
	})
	testbed.Eventually(t, "only the pool is left", func() bool { return len(server.Containers(t)) <= 1 })
}
