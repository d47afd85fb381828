package snapshot

import (
	"slices"
	"testing"

	"github.com/berth/berth/internal/size"
)

func BenchmarkWorkspace(b *testing.B) {
	const total = 100 * size.MiB
	s, _ := embed(b)
	chunks := slices.Collect(slices.Chunk(noise(0, total), 256*size.KiB))
	write := func(b *testing.B) { b.Helper(); save(b, s, first, "", chunks...) }
	purge := func(b *testing.B) { b.Helper(); must(b, s.PurgeTenant(b.Context(), first.Tenant)) }
	for _, step := range []struct {
		name         string
		setUp, timed func(*testing.B)
	}{
		{"new", purge, write},
		{"shared", write, func(b *testing.B) { b.Helper(); save(b, s, fork, "", chunks...) }},
		{"read", write, func(b *testing.B) { b.Helper(); mustLoad(b, s, first, chunks...) }},
		{"free", write, purge},
	} {
		b.Run(step.name, func(b *testing.B) {
			b.SetBytes(total)
			for b.Loop() {
				b.StopTimer()
				step.setUp(b)
				b.StartTimer()
				step.timed(b)
			}
		})
	}
}
