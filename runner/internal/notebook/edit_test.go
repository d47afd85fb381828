package notebook

import (
	"encoding/json"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/berth/berth/internal/helper"
	"github.com/berth/berth/internal/proptest"
	"github.com/berth/berth/runner/internal/workspace"
)

const name = "n.ipynb"

func newWorkspace(t *testing.T, text string) workspace.Workspace {
	t.Helper()
	ws := workspace.Workspace{Root: t.TempDir()}
	if err := os.WriteFile(ws.Abs(name), []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	return ws
}

func content(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func call(action helper.CellAction, index uint, source *string, cellType helper.CellType) helper.EditNotebookArgs {
	return helper.EditNotebookArgs{Path: name, Action: action, Index: index, Source: source, CellType: cellType}
}

// holding returns a minified notebook.
func holding(cells string) string {
	return `{"cells":[` + cells + `],"metadata":{"n":[1.0,1E5,NaN,-Infinity],"s":"\u00e9\/"},"nbformat":4,"nbformat_minor":4}`
}

func TestEdit(t *testing.T) {
	for _, tt := range []struct {
		name, cells  string
		args         helper.EditNotebookArgs
		want, report string
	}{
		{
			"unknown fields and key order stay",
			`{"source":["a"],"Source":1.50,"outputs":[{"x":"]\"\\"}],"cell_type":"code","execution_count" : 3 }`,
			call("edit", 0, new("<é>&\u2028\x1b\"\\\r\n\x7f"), ""),
			`{"source":["<é>&` + "\u2028" + `","\u001b\"\\\r\n","` + "\x7f" + `"],"Source":1.50,"outputs":[],"cell_type":"code","execution_count" : null }`,
			"outputs were cleared",
		},
		{
			"the same source keeps its spelling", `{"cell_type":"raw","source":["\u00e9","a"]}`,
			call("edit", 0, new("éa"), ""), `{"cell_type":"raw","source":["\u00e9","a"]}`, "Edited cell 0",
		},
		{
			"a string stays a string", `{"cell_type":"raw","source":"a"}`,
			call("edit", 0, new("b\nc"), ""), `{"cell_type":"raw","source":"b\nc"}`, "Edited cell 0",
		},
		{
			"a new cell among strings", `{"source":"a"}`,
			call("insert", 1, new("b\nc"), "raw"), `{"source":"a"},{"cell_type":"raw","metadata":{},"source":"b\nc"}`, "2 cells",
		},
		{
			"the last of two keys counts", `{"cell_type":"code","outputs":[],"source":["a"],"sour\u0063e":["b"],"outputs":[]}`,
			call("edit", 0, new("c"), "raw"), `{"cell_type":"raw","source":["a"],"sour\u0063e":["c"]}`, "Edited cell 0",
		},
		{
			"code has no attachments", `{"attachments":{"a.png":{}},"cell_type":"markdown","source":[]}`,
			call("edit", 0, nil, "code"), `{"cell_type":"code","execution_count":null,"outputs":[],"source":[]}`, "removed: a.png",
		},
	} {
		t.Run(tt.name, func(t *testing.T) {
			ws := newWorkspace(t, holding(tt.cells))
			report, err := Edit(ws, t.Context(), tt.args)
			if got := content(t, ws.Abs(name)); err != nil || got != holding(tt.want) || !strings.Contains(report, tt.report) {
				t.Errorf("got  %s\nwant %s\nreport %q, error %v", got, holding(tt.want), report, err)
			}
		})
	}
}

func TestRefusalsChangeNothing(t *testing.T) {
	one, insert := holding(`{"source":[]}`), call("insert", 0, new("a"), "")
	for _, tt := range []struct {
		text string
		args helper.EditNotebookArgs
		want string
	}{
		{`{"nbformat":3,"worksheets":[]}`, insert, "format 3 can be read but not edited"},
		{`{"nbformat":5,"cells":[]}`, insert, "format 5 is unknown"},
		{"\n{\n<<<<<<< HEAD\n", insert, "line 3: invalid character '<'"},
		{one[:20], insert, "unexpected end"},
		{one + one, insert, "after top-level value"},
		{strings.Repeat("[", 1<<20), insert, "max depth"},
		{`[]`, insert, "not a JSON object"},
		{`{"cells":[]}`, insert, `no "nbformat"`},
		{`{"nbformat":4,"cells":null}`, insert, `no "cells" list`},
		{holding(`{},7`), insert, "item 1"},
		{holding("{\"source\":\"caf\xe9\"}"), insert, "not UTF-8"},
		{one, call("insert", 2, nil, ""), "to append, insert at 1"},
		{one, call("delete", 1, nil, ""), "no cell 1: it has 1 cell,"},
		{one, call("edit", 1<<63, new(""), ""), "no cell"},
		{one, call("edit", 0, nil, ""), "needs source"},
		{one, call("edit", 0, nil, "sql"), "unknown cellType"},
		{one, call("move", 0, nil, ""), "unknown action"},
	} {
		ws := newWorkspace(t, tt.text)
		if _, err := Edit(ws, t.Context(), tt.args); err == nil || !strings.Contains(err.Error(), tt.want) {
			t.Errorf("got %v, want %q", err, tt.want)
		}
		if content(t, ws.Abs(name)) != tt.text {
			t.Errorf("%s: the file changed", tt.want)
		}
	}
}

var madeUpID = regexp.MustCompile(`("id": ?)"[0-9a-f]{8}"`)

func TestInsertCreates(t *testing.T) {
	absent := workspace.Workspace{Root: t.TempDir()}
	if _, err := Edit(absent, t.Context(), call("insert", 1, nil, "")); err == nil || !strings.Contains(err.Error(), "does not exist") {
		t.Errorf("got %v, want a missing file", err)
	}
	want := model{Cells: []modelCell{{Type: "raw", ID: "new", Source: []string{"a"}}}, Major: 4, Minor: 5}.dump(" ")
	for _, ws := range []workspace.Workspace{absent, newWorkspace(t, "")} {
		if _, err := Edit(ws, t.Context(), call("insert", 0, new("a"), "raw")); err != nil {
			t.Fatal(err)
		}
		if got := madeUpID.ReplaceAllString(content(t, ws.Abs(name)), `$1"new"`); got != want {
			t.Errorf("got %s\nwant %s", got, want)
		}
	}
}

// A model is a notebook that package json lays out.
type (
	model struct {
		Cells    []modelCell `json:"cells"`
		Metadata struct{}    `json:"metadata"`
		Major    int         `json:"nbformat"`
		Minor    int         `json:"nbformat_minor"`
	}
	modelCell struct {
		Type     helper.CellType `json:"cell_type"`
		Count    json.RawMessage `json:"execution_count,omitempty"`
		ID       string          `json:"id,omitempty"`
		Metadata struct{}        `json:"metadata"`
		Outputs  json.RawMessage `json:"outputs,omitempty"`
		Source   []string        `json:"source"`
	}
)

func (m model) dump(indent string) string {
	var b strings.Builder
	enc := json.NewEncoder(&b)
	enc.SetEscapeHTML(false)
	enc.SetIndent("", indent)
	if err := enc.Encode(m); err != nil {
		panic(err)
	}
	return b.String()
}

func TestSplicingEqualsRewriting(t *testing.T) {
	types := rapid.SampledFrom([]helper.CellType{"code", "markdown", "raw"})
	lines := rapid.SliceOfN(rapid.StringMatching(`[a<é😀"\\\]}, \t\x00]{0,6}(\n|\r\n|\f|\x{85})`), 0, 3)
	proptest.Check(t, func(t *rapid.T) {
		m := model{Cells: []modelCell{}, Major: 4, Minor: rapid.IntRange(4, 5).Draw(t, "minor")}
		draw := func(count, outputs string) modelCell {
			c := modelCell{Type: types.Draw(t, "type"), Source: append([]string{}, lines.Draw(t, "lines")...)}
			if c.Type == "code" {
				c.Count, c.Outputs = json.RawMessage(count), json.RawMessage(outputs)
			}
			if m.Minor == 5 {
				c.ID = "new"
			}
			return c
		}
		for range rapid.IntRange(0, 3).Draw(t, "cells") {
			m.Cells = append(m.Cells, draw("7", `[{"data":{"n":1.0e0}}]`))
		}
		indent := rapid.SampledFrom([]string{"", " ", "    ", "\t"}).Draw(t, "indent")
		newline := rapid.SampledFrom([]string{"\n", "\r\n"}).Draw(t, "newline")
		mark := rapid.SampledFrom([]string{"", "\uFEFF"}).Draw(t, "mark")
		saved := func() string { return mark + strings.ReplaceAll(m.dump(indent), "\n", newline) }

		text := saved()
		for range 4 {
			i, cell := rapid.IntRange(0, len(m.Cells)).Draw(t, "index"), draw("null", "[]")
			args := call("insert", uint(i), new(strings.Join(cell.Source, "")), cell.Type)
			if i < len(m.Cells) {
				args.Action = rapid.SampledFrom([]helper.CellAction{"edit", "insert", "delete"}).Draw(t, "action")
			}
			switch args.Action {
			case helper.EditCell:
				m.Cells[i] = cell
			case helper.InsertCell:
				m.Cells = slices.Insert(m.Cells, i, cell)
			case helper.DeleteCell:
				m.Cells = slices.Delete(m.Cells, i, i+1)
			}
			edited, _, err := splice(text, args)
			text = madeUpID.ReplaceAllString(edited, `$1"new"`)
			if err != nil || text != saved() {
				t.Fatalf("got  %q\nwant %q\nerror %v", text, saved(), err)
			}
		}
	})
}

// A notebook that parses is reproduced exactly by its pieces, and still parses
// after an edit.
func FuzzSplice(f *testing.F) {
	f.Add(holding(`{"cell_type":"code","outputs":[{}],"source":"a"}`))
	f.Add("{ \"cells\" : [ { } ]\n, \"nbformat\" : 4\n}")
	f.Fuzz(func(t *testing.T, text string) {
		nb, err := parse(name, text)
		if err != nil {
			return
		}
		if !strings.Contains(text, nb.root.String()) && nb.root.String()+"\n" != blank {
			t.Fatalf("joined up to %q", nb.root)
		}
		for _, action := range []helper.CellAction{"edit", "insert", "delete"} {
			if edited, _, err := splice(text, call(action, 0, new("a\nb"), "code")); err == nil {
				if _, err := parse(name, edited); err != nil {
					t.Fatalf("%s left %q: %v", action, edited, err)
				}
			}
		}
	})
}
