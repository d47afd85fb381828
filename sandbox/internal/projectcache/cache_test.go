package projectcache_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth/internal/expect"
	"github.com/berth/berth/internal/size"
	"github.com/berth/berth/internal/treetest"
	"github.com/berth/berth/sandbox/internal/projectcache"
)

// fill opens a project's cache, and gives it a file of some mebibytes.
func fill(t *testing.T, store projectcache.Store, project string, mebibytes int) *projectcache.Cache {
	t.Helper()
	cache, err := store.Open(t.Context(), project, "host")
	expect.NoError(t, err)
	expect.NoError(t, treetest.Tree{"built": strings.Repeat("x", mebibytes<<20)}.Write(cache.Writable()))
	return cache
}

func wantProjects(t *testing.T, store projectcache.Store, want ...string) {
	t.Helper()
	entries, err := store.List()
	expect.NoError(t, err)
	var got []string
	for _, entry := range entries {
		got = append(got, entry.Project)
	}
	if !slices.Equal(got, want) {
		t.Errorf("the caches are those of %q, want %q", got, want)
	}
}

func TestCachesStayWithinTheLimit(t *testing.T) {
	const limit = 5 * size.MiB
	store := projectcache.Store(t.TempDir())
	held := fill(t, store, "/held", 0)
	for _, project := range []string{"/a", "/b", "/a", "/c"} {
		expect.NoError(t, fill(t, store, project, 2).Close(t.Context(), limit))
	}
	wantProjects(t, store, "/c", "/a", "/held")

	expect.NoError(t, fill(t, store, "/huge", 6).Close(t.Context(), limit))
	wantProjects(t, store, "/c", "/a", "/held")

	if err := held.Remove(t.Context()); !errors.Is(err, projectcache.ErrInUse) {
		t.Errorf("removing an open cache gave %v", err)
	}
	expect.NoError(t, held.Close(t.Context(), limit))
	expect.NoError(t, held.Remove(t.Context()))
	wantProjects(t, store, "/c", "/a")
}

func TestCachesAreKeptApart(t *testing.T) {
	store, project := projectcache.Store(t.TempDir()), t.TempDir()
	expect.NoError(t, fill(t, store, project, 1).Close(t.Context(), size.GiB))
	for _, tt := range []struct {
		project, toolchain string
		kept               bool
	}{{project, "host", true}, {project, "golang", false}, {t.TempDir(), "host", false}} {
		cache, err := store.Open(t.Context(), tt.project, tt.toolchain)
		expect.NoError(t, err)
		if _, err := os.Stat(filepath.Join(cache.Writable(), "built")); (err == nil) != tt.kept {
			t.Errorf("%+v: %v", tt, err)
		}
		expect.NoError(t, cache.Close(t.Context(), size.GiB))
	}
}
