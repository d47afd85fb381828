package search_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/berth/berth/search"
	"github.com/berth/berth/search/internal/store"
)

func TestDamageIsRepaired(t *testing.T) {
	p := newProject(t, t.TempDir())
	p.fill(30)
	want := p.search("widget7", newEmbedder())
	p.must(p.index.Close())
	sound, err := os.ReadFile(p.file)
	p.must(err)
	damages := map[string][]byte{
		"empty":         nil,
		"no database":   []byte("just some words"),
		"cut short":     sound[:len(sound)/2],
		"text changed":  bytes.ReplaceAll(sound, []byte("gadget"), []byte("budget")),
		"path changed":  bytes.ReplaceAll(sound, []byte("f0007"), []byte("f0070")),
		"table renamed": bytes.ReplaceAll(sound, []byte("vectors"), []byte("victors")),
	}
	const page = 4096
	step := page
	if testing.Short() {
		step *= 4
	}
	for at := 0; at < len(sound); at += step {
		damages[fmt.Sprint("zeros at ", at)] = slices.Concat(sound[:at], make([]byte, page), sound[at+page:])
		damages[fmt.Sprint("noise at ", at)] = slices.Concat(sound[:at+page-90], bytes.Repeat([]byte{0x55}, 90), sound[at+page:])
	}
	for name, data := range damages {
		t.Run(name, func(t *testing.T) {
			p := &project{t: t, root: p.root, file: p.file}
			p.must(os.WriteFile(p.file, data, 0o644))
			p.open()
			if got := p.search("widget7", newEmbedder()); !reflect.DeepEqual(got, want) {
				t.Errorf("got %+v, want %+v", got, want)
			}
		})
	}
}

func TestDamageWhileOpen(t *testing.T) {
	for name, damage := range map[string]func(file string) error{
		"cut short":   func(file string) error { return os.Truncate(file, 100) },
		"overwritten": func(file string) error { return os.WriteFile(file, bytes.Repeat([]byte("x"), 1<<20), 0o644) },
		"removed":     os.Remove,
	} {
		t.Run(name, func(t *testing.T) {
			p := newProject(t, t.TempDir())
			p.fill(40)
			want := p.search("widget7", nil)
			p.reopen() // so that no text is cached
			p.must(damage(p.file))
			for range 2 {
				if got := p.search("widget7", nil); !reflect.DeepEqual(got, want) {
					t.Errorf("got %+v, want %+v", got, want)
				}
				p.reopen()
			}
		})
	}
}

func TestOutdatedFileIsRebuilt(t *testing.T) {
	p := newProject(t, t.TempDir(), "a.txt", "needle")
	p.must(errors.Join(p.index.Close(), store.Remove(p.file)))
	old, err := store.Open(p.file, "0.0")
	p.must(err)
	p.must(old.Close())
	p.open()
	p.want("needle", "a.txt")
}

func TestOnlyAnEmptyFolderIsReplaced(t *testing.T) {
	p := newProject(t, t.TempDir(), "a.txt", "needle")
	p.must(errors.Join(p.index.Close(), store.Remove(p.file), os.Mkdir(p.file, 0o755)))
	if _, err := search.Open(t.Context(), p.file, p.root); !errors.Is(err, syscall.ENOTEMPTY) {
		t.Errorf("with the arguments swapped: got %v", err)
	}
	p.open()
	p.want("needle", "a.txt")
}

func TestTheFileShrinks(t *testing.T) {
	p := newProject(t, t.TempDir(), "big.txt", strings.Repeat("a needle in a haystack\n", 40_000))
	size := func() int64 {
		p.search("needle", nil)
		info, err := os.Stat(p.file)
		p.must(err)
		return info.Size()
	}
	before := size()
	p.must(os.Remove(p.path("big.txt")))
	if after := size(); after > before/10 {
		t.Errorf("it went from %d bytes to %d", before, after)
	}
}

func TestCancelledIndexingResumes(t *testing.T) {
	p := newProject(t, t.TempDir())
	p.fill(150)
	for range 3 {
		ctx, cancel := context.WithCancel(t.Context())
		_, err := p.index.Search(ctx, search.Query{Text: "gadget", Progress: func(string) { cancel() }})
		cancel()
		if !errors.Is(err, context.Canceled) {
			t.Fatalf("got %v, want a cancellation", err)
		}
	}
	if got := p.search("widget0", nil).Hits[0]; got.Name != "widget0" {
		t.Errorf("got %+v, want the declaration", got)
	}
}

// TestFullDisk runs in a process of its own, since the limit on file sizes applies
// to a whole process.
func TestFullDisk(t *testing.T) {
	const child = "SEARCH_TEST_CHILD"
	if os.Getenv(child) == "" {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestFullDisk$")
		cmd.Env = append(os.Environ(), child+"=1")
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		return
	}
	p := newProject(t, t.TempDir(), "a.py", "def needle():\n"+strings.Repeat("    stitch(thread)\n", 9000))
	var limit syscall.Rlimit
	p.must(syscall.Getrlimit(syscall.RLIMIT_FSIZE, &limit))
	p.must(syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 100 << 10, Max: limit.Max}))
	for range 3 {
		if _, err := p.index.Search(t.Context(), search.Query{Text: "needle"}); !errors.Is(err, syscall.ENOSPC) {
			t.Errorf("got %v, want no space", err)
		}
	}
	p.must(syscall.Setrlimit(syscall.RLIMIT_FSIZE, &limit))
	if got := p.search("needle", nil).Hits[0]; got.Name != "needle" {
		t.Errorf("with room again: got %q, want the declaration", got.Name)
	}
}
