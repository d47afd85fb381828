package pack

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// BenchmarkTree packs and unpacks Go's own sources.
func BenchmarkTree(b *testing.B) {
	goroot, err := exec.Command("go", "env", "GOROOT").Output()
	must(b, err)
	tree, s := newTree(b, b.TempDir()), newShelf()
	tree.Roots[0].Dir = filepath.Join(strings.TrimSpace(string(goroot)), "src")
	b.Run("first", func(b *testing.B) {
		for b.Loop() {
			s = newShelf()
			s.take(b, tree)
		}
		b.ReportMetric(float64(s.added)/1e6, "MB")
		b.ReportMetric(float64(len(s.last)), "chunks")
	})
	b.Run("unchanged", func(b *testing.B) {
		for b.Loop() {
			s.take(b, tree)
		}
	})
	b.Run("unpack", func(b *testing.B) {
		for b.Loop() {
			s.restore(b, b.TempDir())
		}
	})
}
