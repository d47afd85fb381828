package view

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/charmbracelet/x/ansi"
	"github.com/tdewolff/parse/v2"
	"github.com/tdewolff/parse/v2/js"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/internal/plain"
)

// These limit how much of a long script or output a terminal shows.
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

// maxHighlight bounds the bytes of a script that are coloured.
const maxHighlight = 256 << 10

// highlight returns a style for each byte of each line of JavaScript. From the
// first thing that isn't JavaScript, the text stays normal.
func highlight(lines []string) [][]style {
	source := strings.Join(lines, "\n")
	styles := make([]style, len(source))
	input := parse.NewInputString(plain.Head(source, maxHighlight))
	lexer := js.NewLexer(input)
	for previous := js.SemicolonToken; ; {
		start := input.Offset()
		token, _ := lexer.Next()
		if (token == js.DivToken || token == js.DivEqToken) && !endsOperand(previous) {
			token, _ = lexer.RegExp()
		}
		if token == js.ErrorToken {
			break
		}
		end := min(input.Offset(), len(source))
		if previous == js.DotToken && js.IsIdentifierName(token) {
			token = js.IdentifierToken // a property, even if spelt like a keyword
		}
		s := tokenStyle(token)
		if s == normal && js.IsIdentifier(token) && strings.HasPrefix(source[end:], "(") {
			s = blue
		}
		for i := start; i < end; i++ {
			styles[i] = s
		}
		if s != dim && token != js.WhitespaceToken && token != js.LineTerminatorToken {
			previous = token
		}
	}
	byLine := make([][]style, len(lines))
	for i, line := range lines {
		byLine[i], styles = styles[:len(line)], styles[min(len(line)+1, len(styles)):]
	}
	return byLine
}

func tokenStyle(token js.TokenType) style {
	switch token {
	case js.CommentToken, js.CommentLineTerminatorToken:
		return dim
	case js.StringToken, js.RegExpToken, js.TemplateToken, js.TemplateStartToken, js.TemplateMiddleToken, js.TemplateEndToken:
		return green
	case js.TrueToken, js.FalseToken, js.NullToken:
		return cyan
	case js.LetToken, js.AsyncToken, js.OfToken:
		return magenta
	}
	switch {
	case js.IsNumeric(token):
		return cyan
	case js.IsReservedWord(token):
		return magenta
	}
	return normal
}

// endsOperand reports whether a slash after the token divides. After any other,
// it starts a regular expression.
func endsOperand(token js.TokenType) bool {
	switch token {
	case js.CloseParenToken, js.CloseBracketToken, js.IncrToken, js.DecrToken, js.ThisToken,
		js.StringToken, js.TemplateToken, js.TemplateEndToken, js.PrivateIdentifierToken:
		return true
	}
	return js.IsIdentifier(token) || js.IsNumeric(token)
}

// paintBytes paints each character of row in the style of its first byte. Where
// the styles run out, the text is normal.
func (p page) paintBytes(row string, styles []style) string {
	var b strings.Builder
	start, current := 0, normal
	for i := range row {
		s := normal
		if i < len(styles) {
			s = styles[i]
		}
		if s != current {
			b.WriteString(p.paint(current, row[start:i]))
			start, current = i, s
		}
	}
	return b.String() + p.paint(current, row[start:])
}

const (
	// followAfter is how long a script runs before a log shows its live output.
	followAfter = time.Second

	// maxFollowed bounds the live output that is remembered. Past it, output
	// is printed without waiting, and the result may repeat it.
	maxFollowed = 2 << 20
)

// A liveOutput copies a slow script's live output to an append-only log, and keeps the result from
// repeating it.
type liveOutput struct {
	job     string
	started time.Time

	clean     plain.Stream
	seen      strings.Builder
	following bool
	midLine   bool
}

// add returns what to print for a piece of output.
func (f *liveOutput) add(e *coordinator.OutputDelta) string {
	text := f.clean.Write([]byte(e.Text))
	backlog := ""
	if !f.following && (e.Time.Sub(f.started) > followAfter || f.seen.Len()+len(text) > maxFollowed) {
		f.following = true
		backlog = "\n" + f.seen.String()
	}
	f.seen.WriteString(plain.Head(text, maxFollowed-f.seen.Len()))
	if !f.following {
		return ""
	}
	var b strings.Builder
	for line := range strings.Lines(backlog + text) {
		if !f.midLine && line != "\n" {
			b.WriteString(outputIndent)
		}
		b.WriteString(line)
		f.midLine = !strings.HasSuffix(line, "\n")
	}
	return b.String()
}

// unseen returns the lines of a result that were not printed live. A count
// stands in for printed lines that lie between others.
func (f *liveOutput) unseen(lines []string) []string {
	printed := make(map[string]int)
	for line := range strings.Lines(f.seen.String()) {
		printed[strings.TrimRight(line, " \t\n")]++
	}
	var rest []string
	skipped := 0
	for _, line := range lines {
		key := strings.TrimRight(line, " \t")
		// An empty line or a lone bracket matches by chance, so it can't start
		// a run of printed lines in the middle.
		if printed[key] > 0 && (skipped > 0 || len(rest) == 0 || strings.ContainsFunc(key, isWordChar)) {
			printed[key]--
			skipped++
			continue
		}
		if skipped > 0 && len(rest) > 0 {
			rest = append(rest, "… "+count(skipped, "line")+" shown above")
		}
		rest, skipped = append(rest, line), 0
	}
	return rest
}

func isWordChar(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) }
