package index

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	"github.com/berth/berth/internal/vector"
)

const (
	fusedDepth = 100 // how many entries of each ranking are fused
	rescored   = 4   // how many sketches are checked for each vector wanted

	// testWeight puts code before its tests, which repeat its words, unless the query is about tests.
	testWeight = 0.8
)

// Find returns the n best chunks for a query, best first. Embedding is the
// query's, from the model in use. If it is nil, the words alone decide.
func (c *Catalog) Find(text string, embedding []float32, n int) ([]Ref, error) {
	n = min(n, len(c.chunks))
	if embedding == nil {
		return keysOf(c.byWords(text, n)), nil
	}
	depth := max(n, fusedDepth)
	similar, err := c.byMeaning(vector.NewQuery(embedding), depth)
	if err != nil {
		return nil, err
	}
	return keysOf(topN(fuse(depth, c.byWords(text, depth), similar), n, c.byPosition)), nil
}

func (c *Catalog) byWords(text string, n int) []scored[Ref] {
	wantsTests := aboutTests(text)
	return topN(func(yield func(Ref, float32) bool) {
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
	}, n, c.byPosition)
}

// aboutTests reports whether a path or a query speaks of tests.
func aboutTests(text string) bool {
	for term := range allTerms(text) {
		switch string(term) {
		case "test", "testdata", "spec":
			return true
		}
	}
	return false
}

func (c *Catalog) byMeaning(q *vector.Query, n int) ([]scored[Ref], error) {
	candidates := topN(func(yield func(Ref, float32) bool) {
		for i := range c.chunks {
			ch := &c.chunks[i]
			if ch.file != nil && c.link(ch) && !yield(Ref(i), q.Estimate(c.vectors.sketch(ch.vector))) {
				return
			}
		}
	}, rescored*n, c.byPosition)
	cosines := map[Ref]float32{}
	for _, ref := range keysOf(candidates) {
		v, err := c.store.Vector(c.vectors.ids[c.chunks[ref].vector])
		if err != nil {
			return nil, err
		}
		if cosine := q.Cosine(v.Values); cosine > 0 {
			cosines[ref] = cosine
		}
	}
	return topN(maps.All(cosines), n, c.byPosition), nil
}

// A scored is one entry of a ranking.
type scored[K comparable] struct {
	Key   K
	Score float32
}

// topN returns the n highest scores, best first. The function tie orders keys with
// equal scores, so that the result does not depend on the input order.
func topN[K comparable](scores iter.Seq2[K, float32], n int, tie func(a, b K) int) []scored[K] {
	order := func(a, b scored[K]) int {
		if a.Score != b.Score {
			return cmp.Compare(b.Score, a.Score)
		}
		return tie(a.Key, b.Key)
	}
	var best []scored[K]
	var threshold *scored[K] // entries that rank below this can't be in the result
	trim := func() {
		slices.SortFunc(best, order)
		best = best[:min(n, len(best))]
	}
	for key, score := range scores {
		e := scored[K]{key, score}
		if threshold != nil && order(e, *threshold) > 0 {
			continue
		}
		best = append(best, e)
		if len(best)/2 == n && n > 0 {
			trim()
			threshold = new(best[n-1])
		}
	}
	trim()
	return best
}

// keysOf returns the keys of a ranking, in order.
func keysOf[K comparable](ranking []scored[K]) []K {
	keys := make([]K, len(ranking))
	for i, e := range ranking {
		keys[i] = e.Key
	}
	return keys
}

// fuse sums rankings of positive scores that were cut off at depth. Each is scaled
// so that its best entry gets 1, and entries beyond the cut get 0. Unlike a sum of
// ranks, this keeps margins: an identifier that matches far better than anything
// else stays ahead of near ties.
func fuse[K comparable](depth int, rankings ...[]scored[K]) iter.Seq2[K, float32] {
	sums := map[K]float32{}
	for _, ranking := range rankings {
		var floor float32
		if len(ranking) >= depth {
			floor = ranking[len(ranking)-1].Score
		}
		for _, e := range ranking {
			var share float32
			if e.Score > floor {
				share = (e.Score - floor) / (ranking[0].Score - floor)
			}
			sums[e.Key] += share
		}
	}
	return maps.All(sums)
}
