package hosted

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/bus/embedded"
	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/client"
	"github.com/berth/berth/internal/fakemodel"
	"github.com/berth/berth/internal/testbed"
)

func TestTenantsEmbed(t *testing.T) {
	shared, own := fakemodel.Service{Token: "embedding-key"}.Start(), fakemodel.Start()
	t.Cleanup(shared.Close)
	t.Cleanup(own.Close)
	server := apiServer{testbed.Serve(t, testbed.ServeOptions{
		Flags: []string{"--base-url", shared.URL(), "--embedding-model", "vectors", "--embedding-base-url", shared.URL(), "--pool", "0"},
		Env:   []string{"OPENAI_API_KEY=chat-key", "BERTH_EMBEDDING_API_KEY=embedding-key"},
	})}
	admin := server.admin(t)
	conn := got(embedded.DialStore(filepath.Join(server.DataDir, "server", "store"))).in(t)
	t.Cleanup(conn.Close)
	cached := func() uint64 {
		return got(got(jetstream.New(conn)).in(t).Stream(t.Context(), "BERTH_EMBEDDINGS")).in(t).CachedInfo().State.Msgs
	}
	const code = `await writeFile("retry.py", "def schedule_retry(job):\n    job.delay *= 2\n"); `

	t.Run("toward the quota, until the tenant is purged", func(t *testing.T) {
		u := server.tenant(t, client.TenantSettings{MaxTokens: 100})
		session := u.session()
		u.run(session, code+`await search("retry"); await search("a long query ".repeat(40))`)
		tokens := 0
		for _, r := range shared.EmbeddingRequests() {
			tokens += r.Tokens()
		}
		logged, used := apiAwait[*coordinator.Embedding](u, session, 0), got(u.Usage(u.ctx, u.name, time.Time{}, time.Time{})).in(t).Total
		if logged.Tokens != tokens || used.EmbeddingTokens != int64(tokens) || used.InputTokens != 0 {
			t.Errorf("the endpoint counted %d, the log %d, and the usage is %+v", tokens, logged.Tokens, used)
		}
		if hits := u.run(session, `return search("schedule")`); !strings.Contains(hits, "retry.py") || !strings.Contains(hits, "max_tokens") {
			t.Errorf("past the quota, a search gave %q", hits)
		}

		u.ok(u.DeleteSession(u.ctx, session))
		kept := cached()
		admin.ok(admin.DeleteTenant(admin.ctx, u.name))
		if left := cached(); kept == 0 || left != 0 {
			t.Errorf("the cache had %d entries without the session, and %d without the tenant", kept, left)
		}
	})
	t.Run("on its own account", func(t *testing.T) {
		before := len(shared.EmbeddingRequests())
		u := server.tenant(t, client.TenantSettings{BaseURL: own.URL()})
		session := u.session()
		u.run(session, code+`await search("retry")`)
		keyless := len(own.EmbeddingRequests())
		u.ok(u.SetProviderKey(u.ctx, u.name, "own-key"))
		u.run(session, `await search("delay")`)

		var keys []string
		for _, r := range own.EmbeddingRequests() {
			keys = append(keys, r.Header.Get("Authorization"))
		}
		if keyless == 0 || strings.Join(keys, ",") != strings.Repeat(",", keyless)+"Bearer own-key" || len(shared.EmbeddingRequests()) != before {
			t.Errorf("its endpoint got %q, and the server's %d requests", keys, len(shared.EmbeddingRequests())-before)
		}
	})
}
