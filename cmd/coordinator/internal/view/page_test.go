package view

import (
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/charmbracelet/x/ansi"
	"pgregory.net/rapid"

	c "github.com/berth/berth/coordinator"
	"github.com/berth/berth/internal/proptest"
	"github.com/berth/berth/provider"
)

var hostile = rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]string{
	"\x1b[2J", "\x1b]52;c;eA==\a", "\x1b", "\u009b", "\u202e", "\r", "\b", "\x00", "\xff", "\n", "\t", " ",
	"日本語", "👩‍👩‍👧", "e\u0301", "word", "averyveryverylongword", "const", "-", "`", "${", "}", "'", "/", "/*", "\\", "1e", "(",
}), 0, 60), func(parts []string) string { return strings.Join(parts, "") })

func TestHighlight(t *testing.T) {
	// Each letter of want is the style of the byte above it.
	letters := map[style]byte{normal: ' ', magenta: 'k', green: 's', cyan: 'n', blue: 'f', dim: 'c'}
	tests := []struct{ source, want string }{{
		"const n = await f(1) // x",
		"kkkkk     kkkkk f n  cccc",
	}, {
		"x = a / b / /'/.test(`a${y}b`)",
		"            sss ffff ssss sss ",
	}, {
		"p.catch(null)",
		"  fffff nnnn ",
	}, {
		"let s = 'open",
		"kkk          ",
	}}
	for _, tt := range tests {
		var got []byte
		for _, s := range highlight([]string{tt.source})[0] {
			got = append(got, letters[s])
		}
		if string(got) != tt.want {
			t.Errorf("\n     %s\ngot  %s\nwant %s", tt.source, got, tt.want)
		}
	}
}

func TestColourChangesNoText(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		source, width := hostile.Draw(t, "source"), rapid.IntRange(1, 60).Draw(t, "width")
		rows := page{width: width, height: 24, color: true}.script(source)
		for i, row := range rows {
			rows[i] = graphicRendition.ReplaceAllString(row, "")
		}
		if want := (page{width: width, height: 24}).script(source); !slices.Equal(rows, want) {
			t.Fatalf("got %q, want %q", rows, want)
		}
	})
}

func TestCodeAndOutputFitTheWidth(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		text := hostile.Draw(t, "text")
		p := page{width: rapid.IntRange(20, 60).Draw(t, "width"), height: 24, color: true}
		lines := splitLines(strings.Join(page{}.prose("", normal, text), "\n"))
		for _, row := range slices.Concat(p.script(text), p.result(c.Result{Status: c.StatusOK}, lines)) {
			if ansi.StringWidth(row) > p.width && !strings.Contains(row, "more lines") {
				t.Fatalf("%q is wider than %d", row, p.width)
			}
		}
	})
}

func TestHostileTextStaysText(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		s := hostile.Draw(t, "text")
		events := []c.Event{
			&c.TaskStart{Session: s, Provider: s, Model: s}, &c.UserMessage{Text: s},
			&c.ReasoningDelta{Text: s}, &c.TextDelta{Text: s}, &c.ScriptDelta{Text: s},
			&c.Retry{Error: s}, &c.ModelTurn{Message: provider.Message{Reasoning: s}}, &c.AgentMessage{Text: s},
			&c.ScriptStart{Header: at(0), Job: "j", Script: s, Text: map[string]string{s: s}}, output(0, s), output(2000, s),
			&c.TodosChanged{Todos: []c.Todo{{Text: s}}},
			&c.ScriptResult{Job: "j", Result: c.Result{Status: c.Status(s), Output: s, Artifact: s}},
			&c.CallRefused{Error: s}, &c.Nudge{Text: s},
			&c.FilesChanged{Files: []c.FileChange{{Path: s, Change: s}}, Git: []string{s}},
			&c.TaskFinished{Status: c.TaskStatus(s), Summary: s + ".", Error: s},
		}
		var shown strings.Builder
		var live activity
		p := page{width: rapid.IntRange(1, 60).Draw(t, "width"), height: 24}
		v := New(Options{Out: &shown, Progress: &shown})
		for _, e := range events {
			v.Show(e)
			live.observe(e, time.Time{})
			shown.WriteString(strings.Join(live.rows(p, time.Time{}), "\n"))
		}
		if err := v.Close(); err != nil {
			t.Fatal(err)
		}
		steers := func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' || r == '\u202e' }
		if got := shown.String(); !utf8.ValidString(got) || strings.ContainsFunc(got, steers) {
			t.Fatalf("not plain: %q", got)
		}
	})
}

// FuzzLayout checks that a script, its output and a call's arguments, which a model or a sandbox
// writes, can't put a control character on a terminal.
func FuzzLayout(f *testing.F) {
	f.Add("const n = await f(/a/, `b${1}`) // x\n\treturn 1/2", uint8(40))
	f.Add(`[{"a b":"\u001b[2K","a":{"c":[1]}},"x\ny",{}]`, uint8(9))
	f.Add("\x1b]0;title\a\r\u009b世界\xff", uint8(1))
	f.Fuzz(func(t *testing.T, text string, width uint8) {
		p := page{width: int(width), height: 24}
		request := p.request("", &c.ApprovalRequested{Helper: text, Args: text})
		for _, rows := range [][]string{request, p.script(text), p.prose("", normal, text), p.excerpt("", text)} {
			for _, row := range rows {
				if !utf8.ValidString(row) || strings.ContainsFunc(row, func(r rune) bool { return r != '\t' && unicode.IsControl(r) }) {
					t.Fatalf("got the row %q", row)
				}
			}
		}
		highlight(strings.Split(text, "\n"))
	})
}
