package view

import (
	"strings"
	"time"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/internal/plain"
)

const (
	// windowBytes is how much of a stream is kept for the transient region.
	windowBytes = 8 << 10

	// outputRows is the height of the window on a running script.
	outputRows = 8

	spinInterval = 100 * time.Millisecond
)

var spinner = []rune("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏")

// An activity is what is going on now: the content of the transient region.
type activity struct {
	inTask bool
	label  string // empty if nothing is going on
	since  time.Time
	job    string
	asking int // calls that wait for approval

	reasoning, text, script, output window
}

func (a *activity) idle() bool { return a.label == "" }

// observe follows an event that arrived at now.
func (a *activity) observe(event coordinator.Event, now time.Time) {
	switch e := event.(type) {
	case *coordinator.TaskStart:
		a.inTask = true
		a.await(now)
	case *coordinator.TaskFinished:
		*a = activity{}
	case *coordinator.ReasoningDelta:
		a.write(&a.reasoning, e.Text, "Thinking")
	case *coordinator.TextDelta:
		a.write(&a.text, e.Text, "Writing")
	case *coordinator.ScriptDelta:
		a.write(&a.script, e.Text, "Writing a script")
	case *coordinator.Retry:
		a.begin("Retrying", now)
	case *coordinator.ScriptStart:
		a.begin("Running", now)
		a.job = e.Job
	case *coordinator.OutputDelta:
		if e.Job == a.job {
			a.output.add(e.Text)
		}
	case *coordinator.ApprovalRequested:
		a.asking++
	case *coordinator.ApprovalResolved:
		a.asking--
	case *coordinator.ModelTurn, *coordinator.ScriptResult:
		a.await(now)
	}
}

func (a *activity) begin(label string, now time.Time) {
	*a = activity{inTask: a.inTask, label: label, since: now}
}

// await starts the wait for the model. Outside a task there is none.
func (a *activity) await(now time.Time) {
	if a.inTask {
		a.begin("Thinking", now)
	} else {
		*a = activity{}
	}
}

func (a *activity) write(w *window, text, label string) {
	if a.inTask {
		a.label = label
		w.add(text)
	}
}

// rows lays the activity out. It keeps to half the screen, so that the
// transcript stays in sight and a resize has room to rewrap the rows.
func (a *activity) rows(p page, now time.Time) []string {
	var rows []string
	for _, part := range [][]string{
		p.prose(indent, thought, a.reasoning.text),
		p.prose("", normal, a.text.text),
		p.draft(a.script.text),
		p.latest(a.output.text, outputRows),
	} {
		if len(part) > 0 {
			rows = append(append(rows, part...), "")
		}
	}
	return last(append(rows, indent+a.status(p, now)), max(p.height/2, 1))
}

func (a *activity) status(p page, now time.Time) string {
	if a.asking > 0 {
		return p.paint(yellow, "?") + " Waiting for approval"
	}
	spent := max(now.Sub(a.since), 0)
	mark := string(spinner[int(spent/spinInterval)%len(spinner)])
	return p.paint(cyan, mark) + " " + a.label + p.paint(dim, separator+spent.Truncate(time.Second).String())
}

// A window holds the end of a stream, cleaned.
type window struct {
	clean plain.Stream
	text  string
}

func (w *window) add(piece string) {
	w.text = plain.Tail(w.text+w.clean.Write([]byte(piece)), windowBytes)
}

// draft lays out a script that is still being written.
func (p page) draft(script string) []string {
	var rows []string
	for _, line := range last(splitLines(script), p.height) {
		for _, row := range p.split(p.expand(line), len(indent)+4) {
			rows = append(rows, p.paint(dim, indent+"  │ ")+row)
		}
	}
	return rows
}

// latest lays out the last n lines of output, one to a row.
func (p page) latest(output string, n int) []string {
	rows := last(splitLines(output), n)
	for i, line := range rows {
		rows[i] = outputIndent + p.paint(dim, strings.TrimRight(p.expand(line), " "))
	}
	return rows
}
