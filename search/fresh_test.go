package search_test

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"syscall"
	"testing"

	"pgregory.net/rapid"

	"github.com/berth/berth/internal/proptest"
	"github.com/berth/berth/search"
)

// tick waits until the file system's clock has advanced, so that the next write
// changes a file's stamp.
func (p *project) tick() {
	now := func() int64 {
		name := filepath.Join(p.root, "..", "clock")
		p.must(os.WriteFile(name, []byte("."), 0o644))
		info, err := os.Stat(name)
		p.must(err)
		return info.ModTime().UnixNano()
	}
	for start := now(); now() == start; {
		continue
	}
}

func (p *project) overwriteKeepingTime(name, content string) {
	info, err := os.Stat(p.path(name))
	p.must(err)
	p.write(name, content)
	p.must(os.Chtimes(p.path(name), info.ModTime(), info.ModTime()))
}

func TestNeverStale(t *testing.T) {
	const file = "dir/sub/a.txt"
	for _, tt := range []struct {
		name   string
		change func(*project)
		want   []string
	}{
		{"same size and time", func(p *project) { p.overwriteKeepingTime(file, "thread") }, nil},
		{"emptied", func(p *project) { p.write(file, "") }, nil},
		{"made binary", func(p *project) { p.write(file, "needle\x00") }, nil},
		{"added", func(p *project) { p.write("dir/sub/b.txt", "needle and more") }, []string{file, "dir/sub/b.txt"}},
		{"added to an empty folder", func(p *project) { p.write("empty/b.txt", "needle and more") }, []string{file, "empty/b.txt"}},
		{"deleted", func(p *project) { p.must(os.Remove(p.path(file))) }, nil},
		{"folder renamed", func(p *project) { p.must(os.Rename(p.path("dir/sub"), p.path("dir/new"))) }, []string{"dir/new/a.txt"}},
		{"folder replaced", func(p *project) {
			p.must(os.Rename(p.path("dir"), p.path("../old")))
			p.must(os.Rename(p.path("../spare/dir"), p.path("dir")))
		}, nil},
		{"root replaced", func(p *project) {
			p.must(os.Rename(p.root, p.path("../old")))
			p.must(os.Rename(p.path("../spare"), p.root))
		}, nil},
		{"folder made a link", func(p *project) {
			p.must(os.Rename(p.path("dir"), p.path("../old")))
			p.must(os.Symlink("../old", p.path("dir")))
		}, nil},
		{"file made a FIFO", func(p *project) {
			p.must(os.Remove(p.path(file)))
			p.must(syscall.Mkfifo(p.path(file), 0o644))
		}, nil},
		{"ignored by a new file", func(p *project) { p.write("dir/.ignore", "sub") }, nil},
		{"ignored by a file that ignores itself", func(p *project) { p.overwriteKeepingTime(".gitignore", ".*\n*.txt") }, []string{"z.log"}},
		{"excluded", func(p *project) { p.write(".git/info/exclude", "a.txt") }, nil},
	} {
		for _, trusted := range []bool{false, true} {
			if testing.Short() && !trusted {
				continue // Only a trusted stamp can hide a change.
			}
			t.Run(fmt.Sprintf("%s/trusted=%t", tt.name, trusted), func(t *testing.T) {
				p := newProject(t, t.TempDir(), file, "needle", "z.log", "needle", ".gitignore", ".*\n*.log",
					".git/HEAD", "", "../spare/"+file, "thread")
				p.must(os.Mkdir(p.path("empty"), 0o755))
				if trusted {
					p.index.TrustStamps()
					p.tick()
				}
				p.want("needle", file)
				tt.change(p)
				p.want("needle", tt.want...)
				p.reopen()
				p.want("needle", tt.want...)
			})
		}
	}
}

func TestChangeDuringTheSearch(t *testing.T) {
	for _, stage := range []string{"Indexing: 0 of 121 files", "Embedding: 0 of 121 chunks"} {
		p := newProject(t, t.TempDir(), "a.txt", "needle before")
		p.fill(120)
		got, err := p.index.Search(t.Context(), search.Query{Text: "needle", Embedder: newEmbedder(), Progress: func(line string) {
			if line == stage {
				p.write("a.txt", "the needle afterwards")
			}
		}})
		if err != nil || got.Hits[0].Text != "the needle afterwards" {
			t.Errorf("a change at %q: got %+v, %v", stage, got, err)
		}
	}
}

func TestKeptIndexAnswersAsAFreshOne(t *testing.T) {
	word := rapid.SampledFrom([]string{"retry", "timer", "queue", "parse"})
	folder := rapid.SampledFrom([]string{"a", "b", "a/queue"})
	file := rapid.Custom(func(t *rapid.T) string {
		return folder.Draw(t, "folder") + rapid.SampledFrom([]string{"/x.py", "/y.py", "/timer.txt"}).Draw(t, "name")
	})
	function := rapid.Custom(func(t *rapid.T) string {
		return fmt.Sprintf("def %s():\n    %s()\n\n", word.Draw(t, "name"), word.Draw(t, "body"))
	})
	proptest.Check(t, func(rt *rapid.T) {
		p := newProject(rt, t.TempDir())
		trusted := rapid.Bool().Draw(rt, "settled")
		for range rapid.IntRange(1, 4).Draw(rt, "searches") {
			for range rapid.IntRange(1, 6).Draw(rt, "edits") {
				// Removing or renaming what is not there changes nothing, which is a case too.
				switch rapid.IntRange(0, 9).Draw(rt, "kind") {
				default:
					p.write(file.Draw(rt, "file"), strings.Join(rapid.SliceOfN(function, 0, 4).Draw(rt, "code"), ""))
				case 5:
					_ = os.RemoveAll(p.path(rapid.OneOf(file, folder).Draw(rt, "removed")))
				case 6:
					_ = os.Rename(p.path(file.Draw(rt, "from")), p.path(file.Draw(rt, "to")))
				case 7:
					_ = os.Rename(p.path(folder.Draw(rt, "from")), p.path(folder.Draw(rt, "to")))
				case 8:
					p.write(".gitignore", rapid.SampledFrom([]string{"x.py", "y.py", "a/"}).Draw(rt, "rule"))
				case 9:
					p.reopen()
				}
			}
			if trusted {
				p.index.TrustStamps()
				p.tick()
			}
			var e search.Embedder
			if dimension := rapid.SampledFrom([]int{16, 0, 24}).Draw(rt, "dimension"); dimension > 0 {
				e = &embedder{dimension: dimension}
			}
			query := word.Draw(rt, "query") + " " + word.Draw(rt, "query")
			fresh := &project{t: rt, root: p.root, file: p.file + "fresh"}
			fresh.open()
			if got, want := p.search(query, e), fresh.search(query, e); !reflect.DeepEqual(got, want) {
				rt.Fatalf("the kept index gives\n%+v\nand a fresh one\n%+v", got, want)
			}
			p.must(fresh.index.Close())
			p.must(os.Remove(fresh.file))
		}
	})
}
