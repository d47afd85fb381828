package view

import (
	"slices"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"github.com/berth/berth/internal/plain"
)

// These limit how much of a long input is shown.
const (
	inputRows    = 6
	inputContext = 2 << 10 // bytes on each side of the cursor
	queuedRows   = 3
)

// An Input is what the person is typing. It stays at the foot of a terminal.
type Input struct {
	Before, After string   // the text on each side of the cursor
	Queued        []string // messages that were sent, and not yet delivered
	Hint          string
}

// IsLive reports whether the view can redraw, and so can show an [Input].
func (v *View) IsLive() bool { return v.progress.isTerminal() }

// SetInput shows in under everything else, until [View.EndInput]. Setting the same input again
// causes no redraw.
func (v *View) SetInput(in Input) {
	v.mu.Lock()
	same := v.typing && v.input.equal(in)
	v.mu.Unlock()
	if !same {
		v.change(func() { v.input, v.typing = in, true })
	}
}

// SetAnswer is [View.SetInput] for an input that shows only under a question.
func (v *View) SetAnswer(in Input) { v.change(func() { v.input = in }) }

// EndInput removes the input, and asks no more questions.
func (v *View) EndInput() { v.change(v.endInput) }

func (v *View) endInput() {
	v.typing, v.attended = false, false
	v.release()
}

func (in Input) equal(other Input) bool {
	return in.Before == other.Before && in.After == other.After && in.Hint == other.Hint &&
		slices.Equal(in.Queued, other.Queued)
}

// Say adds a message from the program itself to the transcript.
func (v *View) Say(text string) {
	v.change(func() { v.progress.paragraph(v.progress.page().prose("", normal, text)...) })
}

// Aside runs write, which prints to the same screen by other means, while the
// transient region is out of the way.
func (v *View) Aside(write func()) {
	v.change(func() {
		v.progress.draw(nil)
		v.progress.flush()
		write()
	})
}

// change runs f and redraws at once, unless the view is closed.
func (v *View) change(f func()) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if !v.closed {
		f()
		v.redraw()
		v.progress.flush()
	}
}

// footer lays out the input, with what belongs around it.
func (v *View) footer(p page) []string {
	if !v.typing && v.asked == nil {
		return nil
	}
	var rows []string
	queued := last(v.input.Queued, queuedRows)
	if more := len(v.input.Queued) - len(queued); more > 0 {
		rows = append(rows, indent+p.paint(dim, "… "+count(more, "more message")))
	}
	for _, text := range queued {
		rows = append(rows, indent+p.paint(yellow, "queued: ")+plain.Line(plain.Head(text, bytesPerLine)))
	}
	if v.asked != nil {
		rows = append(rows, indent+v.asked.prompt(p))
	}
	rows = append(rows, p.line(v.input)...)
	if v.input.Hint != "" {
		rows = append(rows, indent+p.paint(dim, plain.Line(v.input.Hint)))
	}
	return rows
}

// line lays out the rows of the text that are around the cursor. The cursor is
// drawn, because the terminal's own has to rest above the region.
func (p page) line(in Input) []string {
	const margin = 2
	before := plain.Tail(in.Before, inputContext)
	text := before + plain.Head(in.After, inputContext) + "\n"
	var rows []string
	row, used, cursorRow := "", 0, -1
	for i := 0; i < len(text); {
		cluster, _ := ansi.FirstGraphemeCluster(text[i:], ansi.GraphemeWidth)
		i += len(cluster)
		cell := cluster
		switch cluster {
		case "\n":
			cell = " "
		case "\t":
			cell = strings.Repeat(" ", tabWidth)
		}
		cell = plain.Text(cell)
		width := ansi.StringWidth(cell)
		if used+width > p.room(margin) {
			rows, row, used = append(rows, row), "", 0
		}
		if cursorRow < 0 && i > len(before) {
			cell, cursorRow = "\x1b[7m"+cell+"\x1b[27m", len(rows)
		}
		row, used = row+cell, used+width
		if cluster == "\n" {
			rows, row, used = append(rows, row), "", 0
		}
	}
	height := max(min(inputRows, p.height/4), 1)
	rows = last(rows[:min(max(cursorRow+1, height), len(rows))], height)
	lead := p.paint(cyan, ">") + " "
	for i := range rows {
		rows[i], lead = lead+rows[i], indent
	}
	return rows
}
