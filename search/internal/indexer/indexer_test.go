package indexer

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/berth/berth/internal/expect"
	"github.com/berth/berth/search/internal/catalog"
	"github.com/berth/berth/search/internal/store"
	"github.com/berth/berth/search/internal/tree"
)

var must = expect.NoError

// project returns a folder of n files, each with a function, and the name for its index.
func project(t *testing.T, n int) (root, file string) {
	t.Helper()
	root = t.TempDir()
	for i := range n {
		must(t, os.WriteFile(filepath.Join(root, fmt.Sprintf("%03d.py", i)), fmt.Appendf(nil, "def widget%d(): pass\n", i), 0o644))
	}
	return root, filepath.Join(t.TempDir(), "index")
}

func open(t *testing.T, root, file string) Indexer {
	t.Helper()
	s, err := store.Open(file, "test")
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	c, err := catalog.Load(t.Context(), s)
	must(t, err)
	x := Indexer{Tree: tree.New(root), Store: s, Catalog: c}
	x.Tree.Now = func() time.Time { return time.Now().Add(time.Hour) }
	return x
}

// nameOf updates x, and returns the name of the best chunk for query. Only a parsed chunk has one.
func nameOf(t *testing.T, x Indexer, query string) string {
	t.Helper()
	_, err := x.Update(t.Context(), func(int, int) {})
	must(t, err)
	refs, err := x.Catalog.Find(query, nil, 1)
	must(t, err)
	p, err := x.Catalog.Passage(refs[0])
	must(t, err)
	return p.Name
}

// dieAt updates x until done files are parsed, and then leaves the store as a dead process would.
func dieAt(t *testing.T, x Indexer, done int) {
	t.Helper()
	_, err := x.Update(t.Context(), func(n, _ int) {
		if n == done {
			must(t, x.Store.Close())
		}
	})
	if err == nil {
		t.Fatal("the update ran to its end")
	}
}

func TestAKillLosesOneBatchAndBlamesNoFile(t *testing.T) {
	root, file := project(t, 2*batchFiles+1)
	dieAt(t, open(t, root, file), 2*batchFiles)
	x := open(t, root, file)
	attempts, err := x.Store.Attempts()
	must(t, err)
	if x.Catalog.Len() != batchFiles || len(attempts) != batchFiles {
		t.Errorf("%d files are kept and %d noted, want a batch of each", x.Catalog.Len(), len(attempts))
	}
	if got := nameOf(t, x, "widget200"); got != "widget200" {
		t.Errorf("a file of the lost batch has the name %q", got)
	}
	if attempts, err := x.Store.Attempts(); err != nil || len(attempts) > 0 {
		t.Errorf("still noted: %v, %v", attempts, err)
	}
}

func TestAFileThatKillsAloneIsSplitByLinesUntilItChanges(t *testing.T) {
	root, file := project(t, 2)
	x := open(t, root, file)
	must(t, x.Store.SetAttempts([]string{"000.py"}, alone))
	must(t, x.Store.SetAttempts([]string{"001.py"}, inBatch))
	if culprit, bystander := nameOf(t, x, "widget0"), nameOf(t, x, "widget1"); culprit != "" || bystander != "widget1" {
		t.Errorf("the culprit has the name %q, and the bystander %q", culprit, bystander)
	}
	must(t, os.WriteFile(filepath.Join(root, "000.py"), []byte("def edited(): return 0\n"), 0o644))
	if got := nameOf(t, x, "edited"); got != "edited" {
		t.Errorf("after an edit, the culprit has the name %q", got)
	}
}

func TestCancelKeepsWhatIsParsed(t *testing.T) {
	root, file := project(t, batchFiles+5)
	x := open(t, root, file)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := x.Update(ctx, func(done, _ int) {
		if done > 0 {
			cancel()
		}
	})
	attempts, _ := x.Store.Attempts()
	if !errors.Is(err, context.Canceled) || x.Catalog.Len() != batchFiles || len(attempts) > 0 {
		t.Errorf("got %v, with %d files kept and %d noted", err, x.Catalog.Len(), len(attempts))
	}
}
