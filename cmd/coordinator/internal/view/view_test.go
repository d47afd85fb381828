package view

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	c "github.com/berth/berth/coordinator"
	"github.com/berth/berth/provider"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// at is the header of an event that happened ms milliseconds into a task.
func at(ms int) c.Header {
	return c.Header{Time: time.Unix(1e9, 0).Add(time.Duration(ms) * time.Millisecond)}
}

func output(ms int, text string) c.Event { return &c.OutputDelta{Header: at(ms), Job: "j", Text: text} }

func started(script string) c.Event { return &c.ScriptStart{Header: at(0), Job: "j", Script: script} }

func succeeded(output string) c.Event {
	return &c.ScriptResult{Job: "j", Result: c.Result{Status: c.StatusOK, Output: output, DurationMS: 12}}
}

// numbered returns lines from..to, each made by format from its number.
func numbered(format string, from, to int) string {
	var b strings.Builder
	for i := from; i <= to; i++ {
		fmt.Fprintf(&b, format+"\n", i)
	}
	return b.String()
}

var wholeTask = []c.Event{
	&c.TaskStart{Header: at(0), Session: "s1", Provider: "compat", Model: "small"},
	&c.UserMessage{Text: "Fix the test"},
	&c.TextDelta{Text: "A false start"},
	&c.Retry{Error: "stream cut", Attempt: 1, WaitMS: 500},
	&c.ReasoningDelta{Text: "The sum "},
	&c.TextDelta{Text: "I will "},
	&c.TextDelta{Text: "it."},
	&c.ScriptDelta{Text: "await write"},
	&c.ModelTurn{Message: provider.Message{Reasoning: "The sum is off.", Text: "I will patch it."}},
	&c.AgentMessage{Text: "I will patch it."},
	&c.Usage{Usage: provider.Usage{InputTokens: 1200, OutputTokens: 80, CachedTokens: 1024}},
	&c.ScriptStart{
		Header: at(100), Job: "j",
		Script: "await writeFile({path: 'sum.py', content: text.sum})\n\nreturn bash('pytest')\n",
		Text:   map[string]string{"sum": "a\nb\nc\nd\n"},
	},
	&c.TodosChanged{Todos: []c.Todo{{Text: "Patch"}}},
	&c.TodosChanged{Todos: []c.Todo{{Text: "Patch", Completed: true}, {Text: "Report"}}},
	output(200, "1 passed\n"),
	succeeded("1 passed\n"),
	&c.ModelTurn{},
	&c.Usage{Usage: provider.Usage{InputTokens: 1300, OutputTokens: 5}},
	&c.FilesChanged{
		Files: []c.FileChange{{Path: "new", Change: "added"}, {Path: "sum.py", Change: "modified"}, {Path: "old", Change: "deleted"}},
		More:  2, Git: []string{"sub/.git"},
	},
	&c.TaskFinished{Header: at(4200), Status: c.TaskCompleted, Summary: "Fixed the sum."},
}

const wholeTranscript = `compat · small · session s1

❯ Fix the test

  ↻ Attempt 1 failed, retrying in 500ms: stream cut

  The sum is off.

I will patch it.

  1 │ await writeFile({path: 'sum.py', content: text.sum})
  2 │
  3 │ return bash('pytest')
  text.sum · 4 lines · 8 B
    a
    b
    c
    …

    1 passed
  ✓ ok · 12ms
  1,200 tokens in (1,024 cached), 80 out

  [x] Patch
  [ ] Report

  1,300 tokens in, 5 out

✓ Completed

Fixed the sum.

5 files changed
  A new
  M sum.py
  D old
  … and 2 more

! Warning: Git configuration or hooks changed. Running git there may execute code from the sandbox. Check these first:
    sub/.git

2 turns · 2,500 tokens in (1,024 cached), 85 out · 4.2s
`

func stored(events []c.Event) []c.Event {
	var kept []c.Event
	for _, e := range events {
		switch e.(type) {
		case *c.ReasoningDelta, *c.TextDelta, *c.ScriptDelta, *c.OutputDelta:
		default:
			kept = append(kept, e)
		}
	}
	return kept
}

func play(t *testing.T, v *View, events ...c.Event) {
	t.Helper()
	for _, e := range events {
		v.Show(e)
	}
	if err := v.Close(); err != nil {
		t.Fatal(err)
	}
}

func expect(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

func TestPiped(t *testing.T) {
	type future struct{ c.Header }
	const script, ok = "  1 │ f()\n\n", "  ✓ ok · 12ms\n"
	tests := []struct {
		name   string
		events []c.Event
		want   string
	}{
		{"live task", wholeTask, wholeTranscript},
		{"replayed task", stored(wholeTask), wholeTranscript},
		{"unknown event", []c.Event{&future{}}, ""},
		{
			"quick script prints only its result",
			[]c.Event{started("f()"), output(900, "noise\n"), succeeded("42")},
			script + "    42\n" + ok,
		},
		{
			"slow script is followed, and not repeated",
			[]c.Event{started("f()"), output(10, "one\ntw"), output(1500, "o\n\nthree"), succeeded("one\ntwo\n\nthree\n42")},
			script + "    one\n    two\n\n    three\n    42\n" + ok,
		},
		{
			"result supplies dropped output",
			[]c.Event{started("f()"), output(1500, "one\nthree\n"), succeeded("one\ntwo\nthree\nfour")},
			script + "    one\n    three\n    two\n    … 1 line shown above\n    four\n" + ok,
		},
		{
			"chance matches stay in the result",
			[]c.Event{started("f()"), output(1500, "}\n"), succeeded("{\n}")},
			script + "    }\n    {\n    }\n" + ok,
		},
		{
			"escape sequence across deltas",
			[]c.Event{started("f()"), output(1500, "a\x1b[3"), output(1600, "1mb")},
			script + "    ab\n",
		},
		{
			"long output is whole",
			[]c.Event{started("f()"), succeeded(numbered("%d", 1, 100))},
			script + numbered("    %d", 1, 100) + ok,
		},
		{
			"timeout names its artifact",
			[]c.Event{&c.ScriptResult{Result: c.Result{Status: c.StatusTimeout, Artifact: "/artifacts/a", DurationMS: 61400}}},
			"  ✗ timeout · 1m1s · more in /artifacts/a\n",
		},
		{
			"refusal and nudge",
			[]c.Event{&c.CallRefused{Error: "not JSON\ntry again"}, &c.Nudge{Text: "Go on."}},
			"  ✗ Call refused: not JSON\n    try again\n\n  → Nudge: Go on.\n",
		},
		{
			"summary that repeats the last message",
			[]c.Event{&c.ModelTurn{}, &c.AgentMessage{Text: "Hi"}, &c.TaskFinished{Status: c.TaskCompleted, Summary: "Hi"}},
			"Hi\n\n✓ Completed\n\n1 turn\n",
		},
		{
			"log that ends early, with a path that forges a row",
			[]c.Event{&c.FilesChanged{Files: []c.FileChange{{Path: "a\n  D b", Change: "added"}}}},
			"1 file changed\n  A a   D b\n",
		},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			var b strings.Builder
			play(t, New(Options{Out: &b, Progress: &b}), tt.events...)
			expect(t, b.String(), tt.want)
		})
	}
}

func TestOutHoldsOnlyWhatWasAskedFor(t *testing.T) {
	tests := []struct {
		name            string
		events          []c.Event
		out, inProgress string
	}{
		{"completed", wholeTask, "I will patch it.\n\nFixed the sum.\n\n5 files changed\n  A new\n  M sum.py\n  D old\n  … and 2 more\n", "sub/.git"},
		{"failed", []c.Event{&c.TaskFinished{Status: c.TaskFailed, Error: "no key"}}, "", "✗ Failed\n  no key\n"},
		{"cancelled", []c.Event{&c.TaskFinished{Status: c.TaskCancelled}}, "", "■ Cancelled\n"},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			var out, progress strings.Builder
			play(t, New(Options{Out: &out, Progress: &progress}), tt.events...)
			expect(t, out.String(), tt.out)
			if !strings.Contains(progress.String(), tt.inProgress) {
				t.Errorf("progress lacks %q:\n%s", tt.inProgress, &progress)
			}
		})
	}
}

func TestOutputViewIsSilentWhenPiped(t *testing.T) {
	var b strings.Builder
	play(t, NewOutput(&b), started("f()"), output(5000, "slow\n"), succeeded("slow\n"))
	expect(t, b.String(), "")
}

type failingWriter struct{ writes int }

var errFull = errors.New("disk full")

func (w *failingWriter) Write([]byte) (int, error) {
	w.writes++
	return 0, errFull
}

func TestCloseReturnsWriteError(t *testing.T) {
	var out failingWriter
	var progress strings.Builder
	v := New(Options{Out: &out, Progress: &progress})
	for _, e := range wholeTask {
		v.Show(e)
	}
	for range 2 {
		if err := v.Close(); !errors.Is(err, errFull) {
			t.Errorf("Close() = %v, want %v", err, errFull)
		}
	}
	if out.writes != 1 || !strings.Contains(progress.String(), "Completed") {
		t.Errorf("want one failed write and whole progress, got %d and:\n%s", out.writes, &progress)
	}
}

// BenchmarkStartUp measures a program that imports the package and does nothing.
// Libraries that build tables in init show up here: go-runewidth v0.0.27, which
// the ansi package imports, adds 26 ms.
func BenchmarkStartUp(b *testing.B) {
	self, err := os.Executable()
	if err != nil {
		b.Fatal(err)
	}
	for b.Loop() {
		if err := exec.Command(self, "-test.run=^$").Run(); err != nil {
			b.Fatal(err)
		}
	}
}
