package view

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/charmbracelet/x/ansi"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/internal/plain"
)

// What a terminal shows of long things.
const (
	scriptHead, scriptTail = 24, 8 // lines
	outputHead, outputTail = 6, 12 // lines
	rowsPerLine            = 4
	bytesPerLine           = 4 << 10
)

// previewLines is how much is shown of each entry of a script's text.
const previewLines, previewColumns = 3, 100

// script lays out a script beside the line numbers that its errors refer to.
func (p page) script(source string) []string {
	lines := strings.Split(strings.TrimRight(plain.Text(source), " \t\n"), "\n")
	for i, line := range lines {
		lines[i] = p.expand(line)
	}
	styles := make([][]style, len(lines))
	if p.color {
		styles = highlight(lines)
	}
	digits := len(strconv.Itoa(len(lines)))
	gutter := func(number string) string {
		return p.paint(dim, fmt.Sprintf("%s%*s │", indent, digits, number))
	}
	return p.fold(len(lines), scriptHead, scriptTail, gutter("")+" ", func(i int) []string {
		rows := p.clip(lines[i], len(indent)+digits+3)
		number, rest := strconv.Itoa(i+1), styles[i]
		for j, row := range rows {
			rows[j] = gutter(number)
			if row != "" {
				rows[j] += " " + p.paintBytes(row, rest)
			}
			number, rest = "", rest[min(len(row), len(rest)):]
		}
		return rows
	})
}

// entries lays out the name, size and first lines of each entry of text.
func (p page) entries(text map[string]string) []string {
	columns := previewColumns
	if p.isTerminal() {
		columns = p.room(len(outputIndent))
	}
	var rows []string
	for _, name := range slices.Sorted(maps.Keys(text)) {
		lines := splitLines(plain.Text(text[name]))
		rows = append(rows, indent+p.paint(cyan, "text."+plain.Line(name))+
			p.paint(dim, separator+count(len(lines), "line")+separator+size(len(text[name]))))
		for _, line := range lines[:min(len(lines), previewLines)] {
			line = ansi.Truncate(p.expand(plain.Head(line, bytesPerLine)), columns, "…")
			rows = append(rows, indented(p.paint(dim, line)))
		}
		if len(lines) > previewLines {
			rows = append(rows, indented(p.paint(dim, "…")))
		}
	}
	return rows
}

// result lays out what is to be shown of a script's output, then how it ended.
func (p page) result(r coordinator.Result, lines []string) []string {
	rows := p.fold(len(lines), outputHead, outputTail, outputIndent, func(i int) []string {
		rows := p.clip(p.expand(lines[i]), len(outputIndent))
		for j, row := range rows {
			rows[j] = indented(row)
		}
		return rows
	})
	return append(rows, indent+p.ending(r))
}

// ending is the row that says how a script ended.
func (p page) ending(r coordinator.Result) string {
	s, mark := red, "✗"
	switch r.Status {
	case coordinator.StatusOK:
		s, mark = green, "✓"
	case coordinator.StatusCancelled, coordinator.StatusInterrupted:
		s, mark = yellow, "■"
	}
	detail := separator + duration(time.Duration(r.DurationMS)*time.Millisecond)
	if r.Artifact != "" {
		detail += separator + "more in " + plain.Line(r.Artifact)
	}
	return p.paint(s, mark+" "+plain.Line(string(r.Status))) + p.paint(dim, detail)
}

// fold lays out n lines. On a terminal, a count stands in for those between
// the head and the tail, unless they are too few to be worth hiding.
func (p page) fold(n, head, tail int, lead string, layout func(i int) []string) []string {
	const fewest = 4
	hidden := n - head - tail
	var rows []string
	for i := 0; i < n; i++ {
		if i == head && hidden >= fewest && p.isTerminal() {
			rows = append(rows, lead+p.paint(dim, "… "+count(hidden, "more line")))
			i += hidden
		}
		rows = append(rows, layout(i)...)
	}
	return rows
}

// clip is [page.split] that gives up on a line after a few rows, and says so.
func (p page) clip(line string, margin int) []string {
	if !p.isTerminal() {
		return []string{line}
	}
	rows := p.split(plain.Head(line, bytesPerLine), margin)
	if len(rows) <= rowsPerLine && len(line) <= bytesPerLine {
		return rows
	}
	rows = rows[:min(len(rows), rowsPerLine)]
	end := &rows[len(rows)-1]
	*end = ansi.Truncate(*end, p.room(margin)-1, "") + "…"
	return rows
}

func indented(row string) string {
	if row == "" {
		return ""
	}
	return outputIndent + row
}
