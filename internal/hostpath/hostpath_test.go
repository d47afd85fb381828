package hostpath

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/berth/berth/internal/proptest"
)

func TestNothingEntersAWorkspaceElsewhere(t *testing.T) {
	for _, path := range []string{"/", "/workspace", t.TempDir()} {
		if rest, ok := (Workspace{}).Enters(path); ok {
			t.Errorf("%s enters at %q", path, rest)
		}
	}
}

// The kernel is the judge: a path enters the workspace exactly if what it names
// depends on what the workspace holds.
func TestEntersAgreesWithTheKernel(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	root := t.TempDir()
	for _, dir := range []string{"ws/dir", "dir"} {
		must(os.MkdirAll(filepath.Join(root, dir), 0o755))
	}
	for name, target := range map[string]string{
		"in": "ws/dir", "abs": root + "/ws", "loop": "loop", "dir/up": "..",
		"dir/in": "../abs/", "through": "ws/out", "ws/out": root + "/dir",
	} {
		must(os.Symlink(target, filepath.Join(root, name)))
	}
	w, err := Find(root + "/ws")
	must(err)

	names := rapid.SampledFrom([]string{"ws", "dir", "in", "abs", "loop", "up", "through", "out", "..", ".", ""})
	proptest.Check(t, func(t *rapid.T) {
		path := root + "/" + strings.Join(rapid.SliceOfN(names, 1, 4).Draw(t, "names"), "/")
		rest, enters := w.Enters(path)
		info, err := os.Stat(path)
		if err != nil {
			return
		}
		if other, err := os.Stat(w.dir + "/" + rest); enters && (err != nil || !os.SameFile(info, other)) {
			t.Fatalf("%s is not %q in the workspace", path, rest)
		}
		for _, name := range []string{"dir", "out"} {
			must(os.Rename(w.dir+"/"+name, w.dir+"/_"+name))
			defer func() { must(os.Rename(w.dir+"/_"+name, w.dir+"/"+name)) }()
		}
		_, err = os.Stat(path)
		if want := err != nil || os.SameFile(info, w.info); enters != want {
			t.Fatalf("%s: enters is %t, want %t", path, enters, want)
		}
	})
}
