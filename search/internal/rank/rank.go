// Package rank picks the best of scored things, and fuses rankings.
package rank

import (
	"cmp"
	"iter"
	"maps"
	"slices"
)

// Top returns the n keys with the highest scores, best first. Tie orders those
// with equal scores, so the result does not depend on the order of scores.
func Top[K comparable](scores iter.Seq2[K, float32], n int, tie func(a, b K) int) []K {
	type scored struct {
		key   K
		score float32
	}
	order := func(a, b scored) int {
		if a.score != b.score {
			return cmp.Compare(b.score, a.score)
		}
		return tie(a.key, b.key)
	}
	var best []scored
	var bar *scored // the worst that can still be among the best
	trim := func() {
		slices.SortFunc(best, order)
		best = best[:min(n, len(best))]
	}
	for key, score := range scores {
		s := scored{key, score}
		if bar != nil && order(s, *bar) > 0 {
			continue
		}
		if best = append(best, s); len(best)/2 == n && n > 0 {
			trim()
			bar = new(best[n-1])
		}
	}
	trim()
	keys := make([]K, len(best))
	for i, s := range best {
		keys[i] = s.key
	}
	return keys
}

// damping is how many places it takes to halve a ranking's vote. It is small, so
// that the first of one ranking beats what is merely middling in both.
const damping = 10

// Fuse merges rankings by reciprocal rank, which needs no common scale of scores.
func Fuse[K comparable](rankings ...[]K) iter.Seq2[K, float32] {
	votes := map[K]float32{}
	for _, ranking := range rankings {
		for place, key := range ranking {
			votes[key] += 1 / float32(damping+place)
		}
	}
	return maps.All(votes)
}
