package search_test

import (
	"go/build"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/berth/berth/search"
)

const sentence = "where is a request retried after the server closes an idle connection?"

// goSource returns a project over a folder of Go's own source.
func goSource(b *testing.B, dir string) *project {
	b.Helper()
	return &project{t: b, root: filepath.Join(build.Default.GOROOT, "src", dir), file: filepath.Join(b.TempDir(), "index.db")}
}

func BenchmarkFirstIndex(b *testing.B) {
	p := goSource(b, "net")
	for b.Loop() {
		p.open()
		p.search(sentence, nil)
		p.must(p.index.Close())
		p.must(os.Remove(p.file))
	}
}

// BenchmarkGoSource measures an index of all of Go's source, with 384 dimensions.
func BenchmarkGoSource(b *testing.B) {
	p := goSource(b, ".")
	p.open()
	e := &embedder{dimension: 384}
	p.search(sentence, e)
	chunks := len(e.chunks())
	for name, e := range map[string]search.Embedder{"keywords": nil, "fused": e} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if _, err := p.index.Search(b.Context(), search.Query{Text: sentence, Embedder: e}); err != nil {
					b.Fatal(err)
				}
			}
			var memory runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&memory)
			b.ReportMetric(float64(memory.HeapAlloc)/1e6, "heap-MB")
			b.ReportMetric(float64(chunks), "vectors")
		})
	}
	b.Run("open", func(b *testing.B) {
		for b.Loop() {
			p.must(p.index.Close())
			var err error
			p.index, err = search.Open(b.Context(), p.root, p.file)
			if err != nil {
				b.Fatal(err)
			}
		}
	})
	p.must(p.index.Close())
}
