package view

import (
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/charmbracelet/x/vt"
	"github.com/creack/pty"

	c "github.com/berth/berth/coordinator"
)

var graphicRendition = regexp.MustCompile("\x1b\\[[0-9;]*m")

// A terminal is a real pty with an emulator at the other end.
type terminal struct {
	tty     *os.File
	changed chan struct{}
	drained chan struct{}

	mu       sync.Mutex
	emulator *vt.Emulator
	raw      strings.Builder
}

func openTerminal(t *testing.T, width, height int) *terminal {
	t.Helper()
	t.Setenv("TERM", "xterm")
	t.Setenv("NO_COLOR", "")
	master, tty, err := pty.Open()
	if err != nil {
		t.Fatal(err)
	}
	term := &terminal{tty: tty, changed: make(chan struct{}, 1), drained: make(chan struct{}), emulator: vt.NewEmulator(width, height)}
	go func() {
		defer close(term.drained)
		_, _ = master.WriteTo(term) // ends with an error when the tty closes
	}()
	t.Cleanup(func() {
		term.closeAndRead()
		master.Close()
	})
	term.resize(t, width, height)
	return term
}

func (term *terminal) Write(p []byte) (int, error) {
	term.mu.Lock()
	defer term.mu.Unlock()
	select {
	case term.changed <- struct{}{}:
	default:
	}
	term.raw.Write(p)
	return term.emulator.Write(p)
}

func (term *terminal) resize(t *testing.T, width, height int) {
	t.Helper()
	term.mu.Lock()
	defer term.mu.Unlock()
	term.emulator.Resize(width, height)
	if err := pty.Setsize(term.tty, &pty.Winsize{Cols: uint16(width), Rows: uint16(height)}); err != nil {
		t.Fatal(err)
	}
}

// text returns the scrollback and the screen.
func (term *terminal) text() string {
	term.mu.Lock()
	defer term.mu.Unlock()
	var b strings.Builder
	for _, line := range term.emulator.Scrollback().Lines() {
		b.WriteString(line.String() + "\n")
	}
	b.WriteString(term.emulator.String())
	return strings.TrimRight(regexp.MustCompile(" +\n").ReplaceAllString(b.String(), "\n"), " \n") + "\n"
}

func (term *terminal) awaitModel(t *testing.T, text string) {
	t.Helper()
	giveUp := time.After(30 * time.Second)
	for !strings.Contains(term.text(), text) {
		select {
		case <-term.changed:
		case <-giveUp:
			t.Fatalf("the terminal never showed %q:\n%s", text, term.text())
		}
	}
}

// closeAndRead returns the text once all that was written has arrived.
func (term *terminal) closeAndRead() string {
	term.tty.Close()
	<-term.drained
	return term.text()
}

func TestLiveTaskLeavesOnlyTheTranscript(t *testing.T) {
	tests := []struct {
		name, noColor string
		height        int
	}{
		{"colour", "", 60},
		{"NO_COLOR", "1", 60},
		{"scrolling", "", 12},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			term := openTerminal(t, 120, tt.height)
			t.Setenv("NO_COLOR", tt.noColor)
			v := New(Options{Out: term.tty, Progress: term.tty})
			defer v.Close()
			for _, event := range wholeTask {
				v.Show(event)
				switch e := event.(type) {
				case *c.ReasoningDelta:
					term.awaitModel(t, strings.TrimSpace(e.Text))
				case *c.TextDelta:
					term.awaitModel(t, strings.TrimSpace(e.Text))
				case *c.ScriptDelta:
					term.awaitModel(t, "│ "+e.Text)
				case *c.OutputDelta:
					term.awaitModel(t, e.Text)
					term.awaitModel(t, "Running · ")
				}
			}
			play(t, v)
			expect(t, term.closeAndRead(), wholeTranscript)
			if got, want := graphicRendition.MatchString(term.raw.String()), tt.noColor == ""; got != want {
				t.Errorf("styled = %t, want %t", got, want)
			}
			if term.emulator.CursorHidden() || term.emulator.CursorPosition().X != 0 {
				t.Error("the cursor is hidden or within a line")
			}
		})
	}
}

func TestDumbTerminalIsPlain(t *testing.T) {
	term := openTerminal(t, 40, 10)
	t.Setenv("TERM", "dumb")
	play(t, New(Options{Out: term.tty, Progress: term.tty}), wholeTask...)
	term.closeAndRead()
	expect(t, strings.ReplaceAll(term.raw.String(), "\r\n", "\n"), wholeTranscript)
}

func TestTerminalLayout(t *testing.T) {
	const ok = "  ✓ ok · 12ms\n"
	tests := []struct {
		name  string
		event c.Event
		want  string
	}{
		{
			"long output", succeeded(numbered("%d", 1, 100)),
			numbered("    %d", 1, 6) + "    … 82 more lines\n" + numbered("    %d", 89, 100) + ok,
		},
		{
			"long script", started(strings.Repeat("f()\n", 50)),
			numbered("  %2d │ f()", 1, 24) + "     │ … 18 more lines\n" + numbered("  %2d │ f()", 43, 50),
		},
		{
			"long line", succeeded(strings.Repeat("x", 1e5)),
			strings.Repeat("    "+strings.Repeat("x", 20)+"\n", 3) + "    " + strings.Repeat("x", 19) + "…\n" + ok,
		},
		{"wide characters and tabs", started("\tf('日本語日本語日本語')"), "  1 │     f('日本語日本\n    │ 語日本語')\n"},
		{"prose", &c.UserMessage{Text: "Please make the failing test pass"}, "❯ Please make the\n  failing test pass\n"},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			term := openTerminal(t, 24, 10)
			play(t, New(Options{Progress: term.tty}), tt.event)
			expect(t, term.closeAndRead(), tt.want)
		})
	}
}

func TestOutputViewLeavesNothing(t *testing.T) {
	tests := []struct {
		name          string
		width, height int // after the resize
		end           []c.Event
	}{
		{"narrowed", 14, 20, []c.Event{succeeded("the result")}},
		{"widened", 100, 30, []c.Event{succeeded("the result")}},
		{"closed while running", 40, 20, nil},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			term := openTerminal(t, 40, 20)
			if _, err := term.tty.WriteString("$ exec\n"); err != nil {
				t.Fatal(err)
			}
			v := NewOutput(term.tty)
			defer v.Close()
			v.Show(started("f()"))
			v.Show(output(0, strings.Repeat("日本語\t👩‍👩‍👧 \x1b[2J\x1b[H", 30)+"\nfirst\n"))
			term.awaitModel(t, "first")
			term.resize(t, tt.width, tt.height)
			v.Show(output(0, "second"))
			term.awaitModel(t, "second")
			for _, e := range tt.end {
				v.Show(e)
			}
			if tt.end == nil {
				play(t, v)
			}
			expect(t, term.closeAndRead(), "$ exec\n")
		})
	}
}

// Without the animator, any frame could only have come from a delta.
func TestFloodDrawsNoFramesOfItsOwn(t *testing.T) {
	term := openTerminal(t, 40, 10)
	s := newSurface(term.tty)
	v := &View{out: s, progress: s, transcript: newTranscript(s, s), stop: make(chan struct{})}
	v.Show(started("f()"))
	for range 1000 {
		v.Show(output(2000, strings.Repeat("flood\n", 100)))
	}
	if kept := len(v.activities.main.output.text); kept == 0 || kept > windowBytes {
		t.Errorf("kept %d bytes, want 1 to %d", kept, windowBytes)
	}
	play(t, v)
	term.closeAndRead()
	if strings.Contains(term.raw.String(), "flood") {
		t.Error("a delta drew a frame")
	}
}
