package index

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/berth/berth/internal/expect"
	"github.com/berth/berth/search/internal/store"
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
	c, err := LoadCatalog(t.Context(), s)
	must(t, err)
	ix := Indexer{Tree: NewTree(root), Store: s, Catalog: c}
	ix.Tree.Now = func() time.Time { return time.Now().Add(time.Hour) }
	return ix
}

// nameOf updates x, and returns the name of the best chunk for query. Only a parsed chunk has one.
func nameOf(t *testing.T, ix Indexer, query string) string {
	t.Helper()
	_, err := ix.Update(t.Context(), func(int, int) {})
	must(t, err)
	refs, err := ix.Catalog.Find(query, nil, 1)
	must(t, err)
	p, err := ix.Catalog.Passage(refs[0])
	must(t, err)
	return p.Name
}

// dieAt updates x until done files are parsed, and then leaves the store as a dead process would.
func dieAt(t *testing.T, ix Indexer, done int) {
	t.Helper()
	_, err := ix.Update(t.Context(), func(n, _ int) {
		if n == done {
			must(t, ix.Store.Close())
		}
	})
	if err == nil {
		t.Fatal("the update ran to its end")
	}
}

func TestAKillLosesOneBatchAndBlamesNoFile(t *testing.T) {
	root, file := project(t, 2*batchFiles+1)
	dieAt(t, open(t, root, file), 2*batchFiles)
	ix := open(t, root, file)
	attempts, err := ix.Store.Attempts()
	must(t, err)
	if ix.Catalog.Len() != batchFiles || len(attempts) != batchFiles {
		t.Errorf("%d files are kept and %d noted, want a batch of each", ix.Catalog.Len(), len(attempts))
	}
	if got := nameOf(t, ix, "widget200"); got != "widget200" {
		t.Errorf("a file of the lost batch has the name %q", got)
	}
	if attempts, err := ix.Store.Attempts(); err != nil || len(attempts) > 0 {
		t.Errorf("still noted: %v, %v", attempts, err)
	}
}

func TestAFileThatKillsAloneIsSplitByLinesUntilItChanges(t *testing.T) {
	root, file := project(t, 2)
	ix := open(t, root, file)
	must(t, ix.Store.SetAttempts([]string{"000.py"}, alone))
	must(t, ix.Store.SetAttempts([]string{"001.py"}, inBatch))
	if culprit, bystander := nameOf(t, ix, "widget0"), nameOf(t, ix, "widget1"); culprit != "" || bystander != "widget1" {
		t.Errorf("the culprit has the name %q, and the bystander %q", culprit, bystander)
	}
	must(t, os.WriteFile(filepath.Join(root, "000.py"), []byte("def edited(): return 0\n"), 0o644))
	if got := nameOf(t, ix, "edited"); got != "edited" {
		t.Errorf("after an edit, the culprit has the name %q", got)
	}
}

func TestCancelKeepsWhatIsParsed(t *testing.T) {
	root, file := project(t, batchFiles+5)
	ix := open(t, root, file)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := ix.Update(ctx, func(done, _ int) {
		if done > 0 {
			cancel()
		}
	})
	attempts, _ := ix.Store.Attempts()
	if !errors.Is(err, context.Canceled) || ix.Catalog.Len() != batchFiles || len(attempts) > 0 {
		t.Errorf("got %v, with %d files kept and %d noted", err, ix.Catalog.Len(), len(attempts))
	}
}

// Only the first write through a memory mapping changes a file's times.
func TestAWriteThroughAMappingIsIndexed(t *testing.T) {
	root, file := project(t, 1)
	f, err := os.OpenFile(filepath.Join(root, "000.py"), os.O_RDWR, 0)
	must(t, err)
	defer f.Close()
	memory, err := syscall.Mmap(int(f.Fd()), 0, len("def w"), syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED)
	must(t, err)
	defer func() { must(t, syscall.Munmap(memory)) }()
	ix := open(t, root, file)
	for _, name := range []string{"fidget0", "midget0"} {
		memory[len("def ")] = name[0]
		if got := nameOf(t, ix, "pass"); got != name {
			t.Errorf("got the name %q, want %q", got, name)
		}
	}
}
