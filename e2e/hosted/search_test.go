package hosted

import (
	"strings"
	"testing"

	"github.com/berth/berth/coordinator/client"
	"github.com/berth/berth/internal/fakemodel"
	"github.com/berth/berth/internal/testbed"
)

func TestSearch(t *testing.T) {
	endpoint := fakemodel.Start()
	t.Cleanup(endpoint.Close)
	server := apiServer{testbed.Serve(t, testbed.ServeOptions{
		Flags: []string{"--base-url", endpoint.URL(), "--model", "small", "--embedding-model", "vectors"},
	})}
	ada, bob := server.tenant(t, client.TenantSettings{}), server.tenant(t, client.TenantSettings{})

	// search checks a session's search, and reports whether it had the code embedded.
	search := func(u apiUser, session string) (embedded bool) {
		t.Helper()
		before := len(endpoint.EmbeddingRequests())
		if hits := u.run(session, `return search("schedule a retry")`); !strings.HasPrefix(hits, "retry.py:1-2\n") || strings.Contains(hits, "keywords") {
			t.Errorf("got %q", hits)
		}
		for _, request := range endpoint.EmbeddingRequests()[before:] {
			embedded = embedded || strings.Contains(strings.Join(request.Input, "\n"), "schedule_retry")
		}
		return embedded
	}
	withCode := func(u apiUser) string {
		session := u.session()
		u.run(session, `await writeFile("retry.py", "def schedule_retry(job):\n    job.delay *= 2\n")`)
		return session
	}

	first := withCode(ada)
	if !search(ada, first) {
		t.Error("the first session embedded nothing")
	}
	if !search(bob, withCode(bob)) {
		t.Error("another tenant was served from the first one's cache")
	}

	// A fork is a second session on the same files, made from a snapshot.
	fork := got(ada.Fork(ada.ctx, first)).in(t).ID
	if files := ada.run(fork, `return glob("/state/search*")`); files != "[]" {
		t.Errorf("the snapshot held %s", files)
	}
	if search(ada, fork) {
		t.Error("the tenant's second session embedded the code again")
	}
}
