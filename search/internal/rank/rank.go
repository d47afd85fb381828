// Package rank picks the best of scored things, and fuses rankings.
package rank

import (
	"cmp"
	"iter"
	"maps"
	"slices"
)

// An Entry is a place in a ranking.
type Entry[K comparable] struct {
	Key   K
	Score float32
}

// Top returns the n highest scores, best first. Tie orders the keys of equal
// scores, so the result does not depend on the order they come in.
func Top[K comparable](scores iter.Seq2[K, float32], n int, tie func(a, b K) int) []Entry[K] {
	order := func(a, b Entry[K]) int {
		if a.Score != b.Score {
			return cmp.Compare(b.Score, a.Score)
		}
		return tie(a.Key, b.Key)
	}
	var best []Entry[K]
	var bar *Entry[K] // the worst that can still be among the best
	trim := func() {
		slices.SortFunc(best, order)
		best = best[:min(n, len(best))]
	}
	for key, score := range scores {
		e := Entry[K]{key, score}
		if bar != nil && order(e, *bar) > 0 {
			continue
		}
		if best = append(best, e); len(best)/2 == n && n > 0 {
			trim()
			bar = new(best[n-1])
		}
	}
	trim()
	return best
}

// Keys returns the keys of a ranking, in order.
func Keys[K comparable](ranking []Entry[K]) []K {
	keys := make([]K, len(ranking))
	for i, e := range ranking {
		keys[i] = e.Key
	}
	return keys
}

// Fuse adds up rankings of positive scores that were cut off at depth. Each is
// scaled so that its best gets 1, and what missed the cut gets 0. Unlike a sum
// of ranks, this keeps margins: an identifier that matches far better than
// anything else is not outvoted by near ties.
func Fuse[K comparable](depth int, rankings ...[]Entry[K]) iter.Seq2[K, float32] {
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
