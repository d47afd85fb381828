package vector

import (
	"math"
	"math/rand/v2"
	"testing"
)

func TestCosine(t *testing.T) {
	for _, tt := range []struct {
		a, b []float32
		want float64
	}{
		{[]float32{1}, []float32{-2}, -1},
		{[]float32{3, 4, 0}, []float32{4, 3, 0}, 0.96},
		{[]float32{3e38, 3e38}, []float32{1e-44, 1e-44}, 1},
		{[]float32{0, 0}, []float32{1, 1}, 0},
		{[]float32{1, 1}, []float32{0, 0}, 0},
	} {
		if got := NewQuery(tt.a).Cosine(Pack(tt.b).Values); !(math.Abs(float64(got)-tt.want) < 0.01) {
			t.Errorf("the cosine of %v and %v is %v, want %v", tt.a, tt.b, got, tt.want)
		}
	}
}

// Real embeddings share a large offset, and hashed words are nearly all zeros.
// The signs of neither say much until they are rotated.
func TestSketchesFindTheNeighbour(t *testing.T) {
	var random *rand.Rand
	for name, value := range map[string]func() float32{
		"centred": func() float32 { return float32(random.NormFloat64()) },
		"offset":  func() float32 { return float32(random.NormFloat64()) + 2 },
		"sparse":  func() float32 { return float32(random.IntN(20) / 19) },
	} {
		random = rand.New(rand.NewPCG(7, 4))
		draw := func() []float32 {
			v := make([]float32, 384)
			for i := range v {
				v[i] = value()
			}
			return v
		}
		query, neighbour := draw(), draw()
		copy(neighbour, query[:192])
		q := NewQuery(query)
		bar, ahead := q.Estimate(Pack(neighbour).Sketch), 0
		for range 1000 {
			if q.Estimate(Pack(draw()).Sketch) >= bar {
				ahead++
			}
		}
		if ahead > 4 {
			t.Errorf("%s: %d of 1000 strangers rank above a vector that is half the same", name, ahead)
		}
	}
}
