package disk_test

import (
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"github.com/berth/berth/internal/proptest"
	"github.com/berth/berth/internal/size"
	"github.com/berth/berth/sandbox/internal/disk"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func TestMeasureCountsWhatIsAllocatedInside(t *testing.T) {
	dir, outside := t.TempDir(), t.TempDir()
	data := make([]byte, size.MiB)
	check(os.WriteFile(filepath.Join(outside, "kept"), data, 0o600))
	check(os.Symlink(outside, filepath.Join(dir, "link")))
	check(os.WriteFile(filepath.Join(dir, "sparse"), nil, 0o600))
	check(os.Truncate(filepath.Join(dir, "sparse"), size.GiB))
	locked := filepath.Join(dir, "locked")
	check(os.Mkdir(locked, 0o700))
	check(os.WriteFile(filepath.Join(locked, "file"), data, 0o600))
	check(os.Link(filepath.Join(locked, "file"), filepath.Join(dir, "again")))
	check(os.Chmod(locked, 0))

	if used := must(disk.Measure(t.Context(), dir, math.MaxInt64)); used.Files != 5 || used.Bytes/size.MiB != 1 {
		t.Errorf("got %+v, want 5 files and 1 MiB", used)
	}
	if mode := must(os.Stat(locked)).Mode().Perm(); mode != 0 {
		t.Errorf("the locked folder now has the mode %v", mode)
	}
	if used := must(disk.Measure(t.Context(), dir, 2)); used.Files <= 2 || used.Files == 5 {
		t.Errorf("a count of up to 2 files gave %+v", used)
	}
	check(disk.Remove(t.Context(), dir))
	check(disk.Remove(t.Context(), dir))
	must(os.Stat(filepath.Join(outside, "kept")))
}

func TestAnyTreeIsCountedAndRemoved(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "tree")
	proptest.Check(t, func(t *rapid.T) {
		check(os.Mkdir(dir, 0o700))
		folders := []string{dir}
		for i := range rapid.IntRange(0, 8).Draw(t, "branches") {
			path := rapid.SampledFrom(folders).Draw(t, "parent")
			for range rapid.SampledFrom([]int{1, 2, 33}).Draw(t, "depth") {
				path = filepath.Join(path, strconv.Itoa(i))
				check(os.Mkdir(path, 0o700))
				folders = append(folders, path)
			}
		}
		for i := len(folders) - 1; i >= 0; i -= 3 {
			check(os.Chmod(folders[i], rapid.SampledFrom([]os.FileMode{0, 0o100, 0o400, 0o500}).Draw(t, "mode")))
		}
		if used := must(disk.Measure(t.Context(), dir, math.MaxInt64)); used.Files != int64(len(folders)-1) {
			t.Errorf("got %+v, want %d files", used, len(folders)-1)
		}
		check(disk.Remove(t.Context(), dir))
		if _, err := os.Lstat(dir); err == nil {
			t.Errorf("%s is still there", dir)
		}
	})
}

func TestAWalkStaysInsideATreeThatMoves(t *testing.T) {
	// A walk that climbs out of the moved folder too far finds these names outside.
	outside := t.TempDir()
	dir := filepath.Join(outside, "tree")
	fork := filepath.Join(dir, strings.Repeat("down/", 40))
	for _, name := range []string{"left", "right"} {
		check(os.MkdirAll(filepath.Join(fork, name, "middle", strings.Repeat("down/", 20)), 0o700))
		check(os.Mkdir(filepath.Join(outside, name), 0o700))
		check(os.WriteFile(filepath.Join(outside, name, "big"), make([]byte, 2*size.MiB), 0o600))
	}
	deep := func(name string) string { return filepath.Join(fork, name, "middle") }

	done := make(chan struct{})
	var mover sync.WaitGroup
	defer mover.Wait()
	defer close(done)
	for _, name := range []string{"left", "right"} {
		mover.Go(func() {
			for from, to := deep(name), filepath.Join(dir, "moved-"+name); ; from, to = to, from {
				select {
				case <-done:
					return
				default:
					check(os.Rename(from, to))
				}
			}
		})
	}
	for range 100 {
		if used := must(disk.Measure(t.Context(), dir, 1000)); used.Bytes >= 2*size.MiB {
			t.Fatalf("the walk left the tree: %+v", used)
		}
	}
}
