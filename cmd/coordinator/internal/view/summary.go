package view

import (
	"fmt"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/internal/plain"
)

func (p page) checklist(todos []coordinator.Todo) []string {
	var rows []string
	for _, todo := range todos {
		box, s := "[ ]", normal
		if todo.Completed {
			box, s = p.paint(green, "[x]"), dim
		}
		rows = append(rows, p.prose(indent+box+" ", s, plain.Line(todo.Text))...)
	}
	return rows
}

func (p page) outcome(status coordinator.TaskStatus) string {
	switch status {
	case coordinator.TaskCompleted:
		return p.paint(green, "✓ ") + p.paint(bold, "Completed")
	case coordinator.TaskFailed:
		return p.paint(red, "✗ ") + p.paint(bold, "Failed")
	case coordinator.TaskCancelled:
		return p.paint(yellow, "■ ") + p.paint(bold, "Cancelled")
	}
	return p.paint(bold, plain.Line(string(status)))
}

// files lists the changes. Paths are not wrapped, so that they can be copied.
func (p page) files(e *coordinator.FilesChanged) []string {
	total := len(e.Files) + max(e.More, 0)
	if total == 0 {
		return nil
	}
	rows := []string{p.paint(bold, count(total, "file")+" changed")}
	for _, file := range e.Files {
		mark := "?"
		switch file.Change {
		case "added":
			mark = p.paint(green, "A")
		case "modified":
			mark = p.paint(yellow, "M")
		case "deleted":
			mark = p.paint(red, "D")
		}
		rows = append(rows, indent+mark+" "+plain.Line(file.Path))
	}
	if e.More > 0 {
		rows = append(rows, indent+p.paint(dim, fmt.Sprintf("… and %d more", e.More)))
	}
	return rows
}

func (p page) gitWarning(paths []string) []string {
	if len(paths) == 0 {
		return nil
	}
	rows := p.prose(p.paint(alarm, "!")+" ", alarm,
		"Warning: Git configuration or hooks changed. Running git there may execute code from the sandbox. Check these first:")
	for _, path := range paths {
		rows = append(rows, outputIndent+plain.Line(path))
	}
	return rows
}
