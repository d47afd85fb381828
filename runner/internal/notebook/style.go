package notebook

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// A style is how a file lays out a container at some depth.
type style struct {
	margin string // the line break and indentation before its closing bracket
	indent string // what each level adds to the margin
	comma  string
	colon  string
}

// styleOf learns from a notebook's outer object, which has two members or more.
func styleOf(root *container) style {
	first, label := root.gaps[0], root.items[0].label
	s := style{
		margin: first,
		comma:  strings.TrimSuffix(root.gaps[1], first),
		colon:  label[stringEnd(label, 0):],
	}
	if i := strings.LastIndexAny(first, "\r\n"); i >= 0 {
		s.margin, s.indent = first[:i+1], first[i+1:]
		s.comma, _, _ = strings.Cut(strings.ReplaceAll(s.comma, "\r", "\n"), "\n")
		if !strings.Contains(s.comma, ",") { // this file's commas start their lines
			s.comma = ","
		}
	}
	return s
}

// inner returns the style one level deeper.
func (s style) inner() style {
	s.margin += s.indent
	return s
}

// lines returns text as a JSON list of its lines.
func (s style) lines(text string) string {
	list := newContainer(array)
	for i, line := range splitLines(text) {
		list.insert(s, i, item{value: quote(line)})
	}
	return list.String()
}

// splitLines is Python's str.splitlines(keepends=True), which Jupyter uses.
func splitLines(text string) []string {
	var lines []string
	for {
		i := strings.IndexAny(text, "\n\r\v\f\x1c\x1d\x1e\u0085\u2028\u2029")
		if i < 0 {
			break
		}
		_, width := utf8.DecodeRuneInString(text[i:])
		if strings.HasPrefix(text[i:], "\r\n") {
			width = 2
		}
		lines, text = append(lines, text[:i+width]), text[i+width:]
	}
	if text != "" {
		lines = append(lines, text)
	}
	return lines
}

// quote spells a JSON string as Jupyter does. Package json can't be stopped
// from escaping U+2028 and U+2029.
func quote(text string) string {
	const special, letters = "\"\\\b\f\n\r\t", `"\bfnrt`
	quoted := []byte{'"'}
	for _, r := range text {
		switch i := strings.IndexRune(special, r); {
		case i >= 0:
			quoted = append(quoted, '\\', letters[i])
		case r < ' ':
			quoted = fmt.Appendf(quoted, `\u%04x`, r)
		default:
			quoted = utf8.AppendRune(quoted, r)
		}
	}
	return string(quoted) + `"`
}
