package index

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/berth/berth/internal/vector"
	"github.com/berth/berth/search/internal/store"
)

func TestCompactFreesWhatEditsLeave(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	s, err := store.Open(filepath.Join(t.TempDir(), "index"), "test")
	must(err)
	defer s.Close()
	c, err := LoadCatalog(t.Context(), s)
	must(err)
	must(c.UseModel(store.Model{Dimension: 1}))
	packed := vector.Pack([]float32{1})
	for _, n := range []int{5000, 3} {
		change := store.Change{Kind: store.Replaced, File: store.File{Path: "a", Chunks: n}}
		var vectors []store.Vector
		for i := range n {
			content := store.Content{Text: fmt.Sprint(n, " item", i)}
			change.Contents = append(change.Contents, content)
			change.Parts = append(change.Parts, store.Chunk{Path: "a", Key: content.Key(), Terms: new(analyzer).Analyze("a", "", content.Text)})
			vectors = append(vectors, store.Vector{Key: content.Key(), Vector: packed})
		}
		must(c.Apply([]store.Change{change}))
		must(c.AddVectors(vectors))
		must(c.Compact(t.Context()))
		if len(c.chunks) != n || len(c.vectors.ids) != n || len(c.Unembedded()) > 0 {
			t.Fatalf("it holds %d chunks and %d vectors, want %d of each", len(c.chunks), len(c.vectors.ids), n)
		}
	}
	refs, err := c.Find("item2", []float32{1}, 1)
	must(err)
	if p, err := c.Passage(refs[0]); err != nil || p.Text != "3 item2" {
		t.Errorf("got %+v, %v", p, err)
	}
}
