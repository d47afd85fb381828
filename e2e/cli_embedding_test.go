package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/berth/berth/internal/fakemodel"
)

func TestCLIEmbeds(t *testing.T) {
	t.Parallel()
	endpoint := fakemodel.Start()
	t.Cleanup(endpoint.Close)
	u := cliNewUser(t, map[string]string{"retry.py": "def schedule_retry(job):\n    job.delay *= 2\n"})
	script := filepath.Join(t.TempDir(), "search.js")
	cliMust(t, os.WriteFile(script, []byte(`return search("retry")`), 0o600))
	args := []string{"exec", "--embedding-model", "vectors", "--embedding-base-url", endpoint.URL(), script}

	cliContains(t, u.run(0, args...).stderr.String(), "Tokens embedded for search: ")
	paid := len(endpoint.EmbeddingRequests())
	cliContains(t, u.run(0, args...).stdout.String(), "retry.py:1-2")
	if again := len(endpoint.EmbeddingRequests()) - paid; again != 0 {
		t.Errorf("a second session made %d requests", again)
	}
	u.refused([]string{"exec", "--embedding-model", "vectors", "--embedding-base-url", "localhost", script}, "--embedding-base-url")
}
