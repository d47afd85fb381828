package catalog

import (
	"maps"

	"github.com/berth/berth/search/internal/rank"
	"github.com/berth/berth/search/internal/terms"
	"github.com/berth/berth/search/internal/vector"
)

const (
	fusedDepth = 100 // how far down each ranking has a vote
	rescored   = 4   // how many sketches are checked for each vector wanted

	// testWeight puts code before its tests, which repeat its words, unless the query is about tests.
	testWeight = 0.8
)

// Find returns the n best chunks for a query, best first. Embedding is the
// query's, from the model in use. If it is nil, the words alone decide.
func (c *Catalog) Find(text string, embedding []float32, n int) ([]Ref, error) {
	n = min(n, len(c.chunks))
	if embedding == nil {
		return rank.Keys(c.byWords(text, n)), nil
	}
	depth := max(n, fusedDepth)
	similar, err := c.byMeaning(vector.NewQuery(embedding), depth)
	if err != nil {
		return nil, err
	}
	return rank.Keys(rank.Top(rank.Fuse(depth, c.byWords(text, depth), similar), n, c.byPlace)), nil
}

func (c *Catalog) byWords(text string, n int) []rank.Entry[Ref] {
	wantsTests := aboutTests(text)
	return rank.Top(func(yield func(Ref, float32) bool) {
		for i, score := range c.words.Scores(text) {
			if score == 0 {
				continue
			}
			if c.chunks[i].file.isTest && !wantsTests {
				score *= testWeight
			}
			if !yield(Ref(i), score) {
				return
			}
		}
	}, n, c.byPlace)
}

// aboutTests reports whether a path or a query speaks of tests.
func aboutTests(text string) bool {
	for term := range terms.All(text) {
		switch string(term) {
		case "test", "testdata", "spec":
			return true
		}
	}
	return false
}

func (c *Catalog) byMeaning(q *vector.Query, n int) ([]rank.Entry[Ref], error) {
	candidates := rank.Top(func(yield func(Ref, float32) bool) {
		for i := range c.chunks {
			ch := &c.chunks[i]
			if ch.file != nil && c.link(ch) && !yield(Ref(i), q.Estimate(c.vectors.sketch(ch.vector))) {
				return
			}
		}
	}, rescored*n, c.byPlace)
	cosines := map[Ref]float32{}
	for _, ref := range rank.Keys(candidates) {
		v, err := c.store.Vector(c.vectors.ids[c.chunks[ref].vector])
		if err != nil {
			return nil, err
		}
		if cosine := q.Cosine(v.Values); cosine > 0 {
			cosines[ref] = cosine
		}
	}
	return rank.Top(maps.All(cosines), n, c.byPlace), nil
}
