package search_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth/search"
)

func TestMeaningAndKeywordsAreFused(t *testing.T) {
	p := newProject(t, t.TempDir(), "car.txt", "car", "code.txt", "vin9000")
	p.fill(600) // more than are compared exactly
	e := newEmbedder()
	e.dimension, e.rewrite = 1024, strings.NewReplacer("automobile", "car", "vin9000", "").Replace
	got := p.search("automobile vin9000", e)
	if got.Note != "" || len(got.Hits) < 2 || !slices.Equal(paths(got)[:2], []string{"car.txt", "code.txt"}) {
		t.Errorf("got %q and note %q", paths(got), got.Note)
	}
}

func TestContentIsEmbeddedOnce(t *testing.T) {
	const one, two = "def one():\n    return 1\n", "def two():\n    return 2\n"
	p := newProject(t, t.TempDir(), "a.py", one, "copy.py", one, "b.py", two)
	e := newEmbedder()
	for _, step := range []struct {
		name   string
		change func()
		want   int
	}{
		{"the first search", func() {}, 2},
		{"no change", func() {}, 0},
		{"shifted lines", func() { p.write("b.py", "\n\n\n"+two) }, 0},
		{"a rename", func() { p.must(os.Rename(p.path("b.py"), p.path("c.py"))) }, 0},
		{"reopening", p.reopen, 0},
		{"an edit", func() { p.write("c.py", "def three(): pass\n") }, 1},
		{"undoing it", func() { p.write("c.py", two) }, 0},
		{"another model", func() { e.model = "other" }, 2},
		{"another dimension", func() { e.dimension = 7 }, 2},
		{"reopening again", p.reopen, 0},
	} {
		step.change()
		got := p.search("return", e)
		if sent := e.chunks(); len(sent) != step.want || got.Note != "" {
			t.Errorf("%s embedded %q with note %q, want %d texts", step.name, sent, got.Note, step.want)
		}
	}
}

func TestCallsAreBoundedAndRepeatable(t *testing.T) {
	var sessions [2][][]string
	for i := range sessions {
		p := newProject(t, t.TempDir())
		p.fill(200)
		if i == 1 {
			p.search("another history", nil)
		}
		for n := range 100 {
			p.write(fmt.Sprint("long", n), fmt.Sprint(n, strings.Repeat(" lengthy", 450)))
		}
		e := newEmbedder()
		p.search("gadget", e)
		sessions[i] = e.calls
	}
	if !reflect.DeepEqual(sessions[0], sessions[1]) || len(slices.Concat(sessions[0]...)) != 301 {
		t.Error("two sessions did not both send the query and every chunk, in the same calls")
	}
	for _, call := range sessions[0] {
		if size := len(strings.Join(call, "")); len(call) > 128 || size > 256<<10 {
			t.Errorf("a call has %d texts and %d bytes", len(call), size)
		}
	}
}

func TestFailingEmbedder(t *testing.T) {
	type vectors = [][]float32
	p := newProject(t, t.TempDir())
	p.fill(140)
	keywords := p.search("widget7", nil).Hits
	for _, tt := range []struct {
		note  string
		call  int
		spoil func(vectors) (vectors, error)
	}{
		{"no route", 1, func(vectors) (vectors, error) { return nil, errors.New("no route") }},
		{"deadline", 3, func(vectors) (vectors, error) { return nil, context.DeadlineExceeded }},
		{"0 vectors for 1 texts", 1, func(vectors) (vectors, error) { return nil, nil }},
		{"127 vectors for 128 texts", 2, func(v vectors) (vectors, error) { return v[1:], nil }},
		{"0 dimensions", 1, func(vectors) (vectors, error) { return vectors{{}}, nil }},
		{"both 96 and 95", 3, func(v vectors) (vectors, error) { v[1] = v[1][1:]; return v, nil }},
		{"NaN", 2, func(v vectors) (vectors, error) { v[5][5] = float32(math.NaN()); return v, nil }},
		{"+Inf", 1, func(v vectors) (vectors, error) { v[0][5] = float32(math.Inf(1)); return v, nil }},
	} {
		e := newEmbedder()
		e.model = tt.note
		e.spoil = func(call int, v vectors) (vectors, error) {
			if call == tt.call {
				return tt.spoil(v)
			}
			return v, nil
		}
		got := p.search("widget7", e)
		if !slices.Equal(got.Hits, keywords) || !strings.Contains(got.Note, "keywords only") || !strings.Contains(got.Note, tt.note) {
			t.Errorf("%s: got %q with note %q", tt.note, paths(got), got.Note)
		}
		e.spoil, e.calls = nil, nil
		got = p.search("widget7", e)
		if sent, want := len(e.chunks()), 140-128*max(tt.call-2, 0); got.Note != "" || sent != want {
			t.Errorf("after %s: embedded %d texts with note %q, want %d", tt.note, sent, got.Note, want)
		}
	}
}

func TestAnOutdatedQueryIsEmbeddedAgainOnce(t *testing.T) {
	p := newProject(t, t.TempDir())
	p.fill(3)
	e := newEmbedder()
	e.spoil = func(_ int, v [][]float32) ([][]float32, error) { e.dimension = 7; return v, nil }
	if got := p.search("gadget", e); got.Note != "" || len(got.Hits) != 3 {
		t.Errorf("after one change: got %q with note %q", paths(got), got.Note)
	}
	e = newEmbedder()
	e.spoil = func(_ int, v [][]float32) ([][]float32, error) { e.dimension++; return v, nil }
	if got := p.search("gadget", e); !strings.Contains(got.Note, "model changed") || len(got.Hits) != 3 || len(e.calls) != 4 {
		t.Errorf("with endless changes: got %q with note %q, in %d calls", paths(got), got.Note, len(e.calls))
	}
}

func TestCancelWhileEmbedding(t *testing.T) {
	p := newProject(t, t.TempDir())
	p.fill(140)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	e := newEmbedder()
	e.spoil = func(call int, v [][]float32) ([][]float32, error) {
		if call == 3 {
			cancel()
		}
		return v, ctx.Err()
	}
	if _, err := p.index.Search(ctx, search.Query{Text: "gadget", Embedder: e}); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v, want a cancellation", err)
	}
	p.reopen()
	e = newEmbedder()
	p.search("gadget", e)
	if sent := len(e.chunks()); sent != 12 {
		t.Errorf("then embedded %d texts, want the 12 that were left", sent)
	}
}
