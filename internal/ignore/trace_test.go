package ignore_test

import (
	"slices"
	"testing"

	"github.com/berth/berth/internal/ignore"
	"github.com/berth/berth/internal/treetest"
)

func TestTraceNamesWhatTheWalkDependsOn(t *testing.T) {
	root := treetest.New(t, treetest.Tree{".git/HEAD": "", ".gitignore": ".*\nout", "out/a": "", "src/.ignore": "b", "src/a": "", "src/b": ""})
	var consulted, visited []string
	err := ignore.Trace(t.Context(), root, func(path string) { consulted = append(consulted, path) }, func(e ignore.Entry) error {
		visited = append(visited, e.Path)
		return nil
	})
	want := []string{".", ".git/info/exclude", ".gitignore", "src", "src/.ignore"}
	if err != nil || !slices.Equal(consulted, want) || !slices.Equal(visited, []string{"src/a"}) {
		t.Errorf("consulted %q and visited %q with error %v, want %q and src/a", consulted, visited, err, want)
	}
}
