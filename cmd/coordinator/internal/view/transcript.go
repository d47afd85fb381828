package view

import (
	"fmt"
	"strings"
	"time"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/internal/plain"
	"github.com/berth/berth/provider"
)

// A transcript prints the lasting text.
type transcript struct {
	held          []string // remarks made while a script ran
	out, progress *surface

	task    task
	running *follower // the script that has no result yet

	// These wait for the end of the step. A script that adds five todos then
	// prints one list, and no figures part a message from its script.
	todos []coordinator.Todo
	usage provider.Usage
}

// A task is what the closing lines need to know.
type task struct {
	started     time.Time
	turns       int
	usage       provider.Usage
	lastMessage string
	files       *coordinator.FilesChanged
}

func (t *transcript) add(event coordinator.Event) {
	switch e := event.(type) {
	case *coordinator.OutputDelta:
		if t.running != nil && t.running.job == e.Job && !t.progress.isTerminal() {
			t.progress.print(t.running.add(e))
		}
	case *coordinator.TaskStart:
		t.abandon()
		t.task = task{started: e.Time}
		p := t.progress.page()
		t.progress.paragraph(p.prose("", dim, join(e.Provider, e.Model, labelled("session", e.Session)))...)
	case *coordinator.UserMessage:
		p := t.endStep()
		t.progress.paragraph(p.prose(p.paint(cyan, "❯")+" ", bold, e.Text)...)
	case *coordinator.ModelTurn:
		t.task.turns++
		t.progress.paragraph(t.endStep().prose(indent, thought, e.Message.Reasoning)...)
	case *coordinator.AgentMessage:
		t.task.lastMessage = e.Text
		t.out.paragraph(t.out.page().prose("", normal, e.Text)...)
	case *coordinator.Usage:
		t.usage = e.Usage
		t.task.usage.InputTokens += e.InputTokens
		t.task.usage.OutputTokens += e.OutputTokens
		t.task.usage.CachedTokens += e.CachedTokens
	case *coordinator.ScriptStart:
		t.startScript(e)
	case *coordinator.ScriptResult:
		t.endScript(e)
	case *coordinator.TodosChanged:
		t.todos = e.Todos
		if t.running == nil {
			t.endStep()
		}
	case *coordinator.Retry:
		wait := duration(time.Duration(e.WaitMS) * time.Millisecond)
		t.notice(yellow, "↻", fmt.Sprintf("Attempt %d failed, retrying in %s: %s", e.Attempt, wait, e.Error))
	case *coordinator.CallRefused:
		t.notice(red, "✗", "Call refused: "+e.Error)
	case *coordinator.Nudge:
		t.notice(yellow, "→", "Nudge: "+e.Text)
	case *coordinator.ActionPending:
		if e.Kind == coordinator.ActionDecision {
			t.notice(yellow, "?", "Pending: "+e.Label)
		}
	case *coordinator.ActionResolved:
		t.resolved(e)
	case *coordinator.Warning:
		t.notice(yellow, "!", e.Text)
	case *coordinator.FilesChanged:
		t.task.files = e
	case *coordinator.TaskFinished:
		t.finish(e)
	}
}

// notice prints a remark, or holds it until the running script's result.
func (t *transcript) notice(s style, mark, text string) {
	if t.running != nil {
		t.held = append(t.held, t.progress.page().note(s, mark, text)...)
		return
	}
	t.progress.paragraph(t.endStep().note(s, mark, text)...)
}

// resolved shows a decision's fate, and a clean-up's only if it went wrong.
func (t *transcript) resolved(e *coordinator.ActionResolved) {
	text := fmt.Sprintf("%s: %s", e.Label, e.Outcome)
	switch {
	case e.Error != "":
		t.notice(red, "✗", text+" ("+e.Error+")")
	case e.Outcome != coordinator.OutcomeDone:
		t.notice(yellow, "→", text)
	}
}

func (t *transcript) startScript(e *coordinator.ScriptStart) {
	t.stopFollowing()
	t.running = &follower{job: e.Job, started: e.Time}
	p := t.progress.page()
	t.progress.paragraph(p.script(e.Script)...)
	t.progress.lines(p.entries(e.Text)...)
}

func (t *transcript) endScript(e *coordinator.ScriptResult) {
	lines := splitLines(plain.Text(e.Output))
	show := t.progress.paragraph
	if t.running != nil && t.running.job == e.Job && t.running.following {
		lines, show = t.running.unseen(lines), t.progress.lines
	}
	t.stopFollowing()
	show(t.progress.page().result(e.Result, lines)...)
	t.progress.lines(t.takeUsage()...)
	t.endStep()
	t.progress.paragraph(t.held...)
	t.held = nil
}

func (t *transcript) stopFollowing() {
	if t.running != nil {
		t.progress.endLine()
		t.running = nil
	}
}

// endStep prints what was waiting, and returns the page for what comes next.
func (t *transcript) endStep() page {
	p := t.progress.page()
	t.progress.paragraph(t.takeUsage()...)
	t.progress.paragraph(p.checklist(t.todos)...)
	t.todos = nil
	return p
}

// takeUsage lays out the turn's usage, once.
func (t *transcript) takeUsage() []string {
	usage := t.usage
	t.usage = provider.Usage{}
	return t.progress.page().prose(indent, dim, tokens(usage))
}

// abandon prints what was waiting for events that won't come.
func (t *transcript) abandon() {
	t.stopFollowing()
	t.endStep()
	t.listFiles()
}

func (t *transcript) finish(e *coordinator.TaskFinished) {
	t.stopFollowing()
	p := t.endStep()
	t.progress.paragraph(p.outcome(e.Status))
	t.progress.lines(p.prose(indent, red, e.Error)...)
	if strings.TrimSpace(e.Summary) != strings.TrimSpace(t.task.lastMessage) {
		t.out.paragraph(t.out.page().prose("", normal, e.Summary)...)
	}
	t.listFiles()

	elapsed := ""
	if !t.task.started.IsZero() && !e.Time.Before(t.task.started) {
		elapsed = duration(e.Time.Sub(t.task.started))
	}
	t.progress.paragraph(p.prose("", dim, join(count(t.task.turns, "turn"), tokens(t.task.usage), elapsed))...)
	t.task = task{}
}

func (t *transcript) listFiles() {
	if e := t.task.files; e != nil {
		t.out.paragraph(t.out.page().files(e)...)
		t.progress.paragraph(t.progress.page().gitWarning(e.Git)...)
		t.task.files = nil
	}
}
