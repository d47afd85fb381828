package search_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"go.uber.org/goleak"

	"github.com/berth/berth/internal/fakemodel"
	"github.com/berth/berth/search"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A tester is a *testing.T, a *testing.B or a *rapid.T.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
	Cleanup(func())
	Context() context.Context
}

// A project is a folder with an open index.
type project struct {
	t          tester
	root, file string
	index      *search.Index
}

// newProject makes a project in dir from pairs of paths and contents.
func newProject(t tester, dir string, files ...string) *project {
	t.Helper()
	p := &project{t: t, root: filepath.Join(dir, "root"), file: filepath.Join(dir, "state", "index ?#%.db")}
	p.must(os.MkdirAll(p.root, 0o755))
	for pair := range slices.Chunk(files, 2) {
		p.write(pair[0], pair[1])
	}
	p.open()
	return p
}

func (p *project) must(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatalf("%v", err)
	}
}

func (p *project) open() {
	p.t.Helper()
	index, err := search.Open(p.t.Context(), p.root, p.file)
	p.must(err)
	p.index = index
	p.t.Cleanup(func() { p.must(index.Close()) })
}

func (p *project) reopen() {
	p.t.Helper()
	p.must(p.index.Close())
	p.open()
}

func (p *project) path(name string) string { return filepath.Join(p.root, name) }

func (p *project) write(name, content string) {
	p.t.Helper()
	p.must(os.MkdirAll(filepath.Dir(p.path(name)), 0o755))
	p.must(os.WriteFile(p.path(name), []byte(content), 0o644))
}

// fill writes n files, of which only file i holds the identifier widget{i}.
func (p *project) fill(n int) {
	p.t.Helper()
	for i := range n {
		p.write(fmt.Sprintf("many/f%04d.py", i), fmt.Sprintf("def widget%d():\n    return %q\n", i, "gadget"))
	}
}

func (p *project) search(text string, e search.Embedder) search.Result {
	p.t.Helper()
	result, err := p.index.Search(p.t.Context(), search.Query{Text: text, Embedder: e})
	p.must(err)
	return result
}

// want checks the paths of all keyword hits for text.
func (p *project) want(text string, want ...string) {
	p.t.Helper()
	if got := paths(p.search(text, nil)); !slices.Equal(got, want) {
		p.t.Fatalf("%q found %q, want %q", text, got, want)
	}
}

func paths(r search.Result) []string {
	var list []string
	for _, hit := range r.Hits {
		list = append(list, hit.Path)
	}
	return list
}

// An embedder hashes words, and records its calls.
type embedder struct {
	model     string
	dimension int
	rewrite   func(string) string                                // may be nil
	spoil     func(call int, v [][]float32) ([][]float32, error) // may be nil
	calls     [][]string
}

func newEmbedder() *embedder { return &embedder{model: "words", dimension: 96} }

func (e *embedder) Embed(_ context.Context, texts []string) (model string, vectors [][]float32, err error) {
	e.calls = append(e.calls, texts)
	for _, text := range texts {
		if e.rewrite != nil {
			text = e.rewrite(text)
		}
		vectors = append(vectors, fakemodel.Embedding(text, e.dimension))
	}
	if e.spoil != nil {
		vectors, err = e.spoil(len(e.calls), vectors)
	}
	return e.model, vectors, err
}

// chunks returns what one search sent after its query, and forgets the calls.
func (e *embedder) chunks() []string {
	sent := slices.Concat(e.calls[1:]...)
	e.calls = nil
	return sent
}
