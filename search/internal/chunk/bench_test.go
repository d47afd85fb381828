package chunk

import (
	"go/build"
	"io/fs"
	"os"
	"slices"
	"testing"
)

// BenchmarkGoSource splits Go's own src tree, and reports the sizes of its chunks.
func BenchmarkGoSource(b *testing.B) {
	tree := os.DirFS(build.Default.GOROOT + "/src")
	s := NewSplitter()
	defer s.Close()
	var sizes []int
	for b.Loop() {
		var total int64
		sizes = sizes[:0]
		err := fs.WalkDir(tree, ".", func(path string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.Type().IsRegular() {
				return err
			}
			data, err := fs.ReadFile(tree, path)
			if err != nil || !Wanted(path, int64(len(data))) {
				return err
			}
			for _, c := range s.Split(b.Context(), path, data) {
				sizes, total = append(sizes, len(c.Text)), total+int64(len(c.Text))
			}
			return nil
		})
		if err != nil {
			b.Fatal(err)
		}
		b.SetBytes(total)
	}
	slices.Sort(sizes)
	b.ReportMetric(float64(len(sizes)), "chunks")
	for unit, percent := range map[string]int{"B-p10": 10, "B-p50": 50, "B-p90": 90, "B-p99": 99} {
		b.ReportMetric(float64(sizes[len(sizes)*percent/100]), unit)
	}
}
