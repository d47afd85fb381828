package index

import (
	"cmp"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/berth/berth/internal/proptest"
)

func TestTopIsTheStartOfASort(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		scores := rapid.SliceOfN(rapid.SampledFrom([]float32{-1, 0, 1, 2}), 0, 60).Draw(t, "scores")
		n := rapid.IntRange(0, 12).Draw(t, "n")
		want := make([]int, len(scores))
		for i := range want {
			want[i] = i
		}
		slices.SortStableFunc(want, func(a, b int) int { return cmp.Compare(scores[b], scores[a]) })
		if got := keysOf(topN(slices.Backward(scores), n, cmp.Compare)); !slices.Equal(got, want[:min(n, len(want))]) {
			t.Fatalf("got %v, want the first %d of %v", got, n, want)
		}
	})
}

func TestFuse(t *testing.T) {
	words := []scored[string]{{"exact", 30}, {"both", 9}, {"word", 6}}
	meaning := []scored[string]{{"near", 0.85}, {"both", 0.84}, {"exact", 0.83}, {"last", 0.8}}
	got := keysOf(topN(fuse(4, words, meaning), 9, cmp.Compare))
	if want := []string{"exact", "both", "near", "word", "last"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
