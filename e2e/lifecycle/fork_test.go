package lifecycle

import (
	"net/http"
	"strings"
	"testing"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/client"
	"github.com/berth/berth/internal/size"
	"github.com/berth/berth/internal/testbed"
)

func TestHibernateAndFork(t *testing.T) {
	t.Parallel()
	server := serve(t)
	c, _ := server.Tenant(t, client.NewTenant{Name: "acme"})
	parent := newSession(t, server.DataDir, c)
	const look = `return bash("stat -c '%a %N' tool link; cat /artifacts/log note; md5sum shared")`
	parent.say(`await bash("head -c 4M /dev/urandom > shared; install -m 750 /dev/null tool; ln -s tool link; echo a > /artifacts/log; echo b > note");` + gated)
	parent.awaitGate()
	if _, err := c.Fork(t.Context(), parent.id); client.Status(err) != http.StatusConflict {
		t.Errorf("forking a running session gave %v", err)
	}
	parent.openGate()
	history := parent.wantSummary("real result")
	files := parent.exec(look)

	asleep, err := c.Hibernate(t.Context(), parent.id)
	must(t, err)
	if asleep.State != client.StateHibernated || asleep.Node != "" || parent.workspace() != "" {
		t.Errorf("the hibernated session is %+v, with files in %q", asleep, parent.workspace())
	}
	forked, err := c.Fork(t.Context(), parent.id)
	must(t, err)
	child := &session{T: t, data: server.DataDir, client: c, id: forked.ID}
	if copied := child.wantSummary("real result"); len(copied) != len(history) || forked.Parent != parent.id {
		t.Errorf("the fork %+v has %d events of its parent's %d", forked, len(copied), len(history))
	}
	if got := child.exec(look); got != files {
		t.Errorf("the fork has %q, want %q", got, files)
	}
	child.say(`await bash("echo changed > note; head -c 4M /dev/urandom > own"); return "diverged"`)
	if said := only[*coordinator.UserMessage](child.wantSummary("diverged")); len(said) != 1 {
		t.Errorf("the fork's task has %d messages", len(said))
	}
	if got := parent.exec(look); got != files || parent.state() != client.StateIdle {
		t.Errorf("the parent woke as %s with %q, want %q", parent.state(), got, files)
	}

	// Random bytes don't compress, so the store's size says what is shared.
	wantStored := func(what string, mib uint64) {
		t.Helper()
		testbed.Eventually(t, what, func() bool { return snapshotBytes(t, server)/size.MiB == mib })
	}
	wantStored("the shared file is stored once", 8)
	second, err := c.Fork(t.Context(), parent.id)
	must(t, err)
	must(t, c.DeleteSession(t.Context(), child.id))
	must(t, c.DeleteSession(t.Context(), parent.id))
	wantStored("what only the first fork used is freed", 4)
	orphan := &session{T: t, client: c, id: second.ID}
	if got := orphan.exec(look); got != files || !strings.Contains(got, "750 'tool'") {
		t.Errorf("a fork whose parent was deleted has %q, want %q", got, files)
	}
	must(t, c.DeleteSession(t.Context(), orphan.id))
	wantStored("all is freed", 0)
}
