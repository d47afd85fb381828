// Package plain turns what programs print into text that is safe to show to a
// model or on a terminal.
package plain

import (
	"bytes"
	"strings"
	"unicode/utf8"
)

const (
	esc = 0x1b
	bel = 0x07

	// maxEscape bounds an escape sequence, so that one that never ends can't
	// swallow the text behind it.
	maxEscape = 2048
)

// Text returns s as a terminal would leave it, in valid UTF-8 whose only
// control characters are tab and line feed. Escape sequences go, a line redrawn
// with carriage returns keeps its last drawing, and NUL becomes "␀".
func Text(s string) string {
	if isPlain(s) {
		return s
	}
	var c Stream
	return c.Write([]byte(s)) + c.Flush()
}

// Line is [Text] for a value that must stay on one line.
func Line(s string) string {
	return strings.Join(strings.FieldsFunc(Text(s), func(r rune) bool { return r == '\n' || r == '\t' }), " ")
}

// Head returns the longest prefix of s within n bytes that splits no character.
func Head(s string, n int) string {
	if len(s) <= n {
		return s
	}
	n = max(n, 0)
	for back := 1; back < utf8.UTFMax && n > 0 && !utf8.RuneStart(s[n]); back++ {
		n--
	}
	return s[:n]
}

// Tail returns the longest suffix of s within n bytes that splits no character.
func Tail(s string, n int) string {
	if len(s) <= n {
		return s
	}
	s = s[len(s)-max(n, 0):]
	for skip := 1; skip < utf8.UTFMax && s != "" && !utf8.RuneStart(s[0]); skip++ {
		s = s[1:]
	}
	return s
}

// A Stream is [Text] for input that arrives in pieces. A character or an escape
// sequence may span pieces. Text that was already returned can't be taken back,
// so a redrawn line starts a new one. The zero value is ready to use.
type Stream struct {
	held    []byte // an unfinished character or escape sequence
	midLine bool   // returned text ends within a line
	redraw  bool   // a carriage return waits for what follows it
}

// Write returns the text that p completes.
func (c *Stream) Write(p []byte) string {
	if len(c.held) > 0 {
		p = append(c.held, p...)
		c.held = nil
	}
	out := make([]byte, 0, len(p))
	for len(p) > 0 {
		r, size := next(p)
		if size == 0 {
			c.held = bytes.Clone(p)
			break
		}
		p = p[size:]
		out = c.put(out, r)
	}
	if len(out) > 0 {
		c.midLine = out[len(out)-1] != '\n'
	}
	return string(out)
}

// Flush ends the input, and returns what was held back.
func (c *Stream) Flush() string {
	held := c.held
	c.held = nil
	if len(held) == 0 || held[0] == esc {
		return ""
	}
	return string(utf8.RuneError)
}

// put adds r to out as a terminal would.
func (c *Stream) put(out []byte, r rune) []byte {
	switch {
	case r == '\r':
		c.redraw = true
		return out
	case r == '\n':
		c.redraw = false
		return append(out, '\n')
	case r == '\b':
		if last, size := utf8.DecodeLastRune(out); last != '\n' {
			out = out[:len(out)-size]
		}
		return out
	case r == 0:
		r = '␀'
	case isControl(r):
		return out
	}
	if c.redraw {
		c.redraw = false
		out = out[:bytes.LastIndexByte(out, '\n')+1]
		if len(out) == 0 && c.midLine {
			out = append(out, '\n')
		}
	}
	return utf8.AppendRune(out, r)
}

// next decodes one character, or one escape sequence as a lone ESC. The size
// is 0 when p ends too early to tell.
func next(p []byte) (r rune, size int) {
	switch {
	case p[0] == esc:
		return esc, escapeLen(p)
	case !utf8.FullRune(p):
		return 0, 0
	}
	return utf8.DecodeRune(p)
}

// escapeLen measures the ECMA-48 sequence that starts p, or returns 0 if it is
// unfinished. A malformed one ends before the byte that doesn't belong.
func escapeLen(p []byte) int {
	if len(p) < 2 {
		return 0
	}
	const firstFinal, firstCSIFinal, lastFinal = 0x30, 0x40, 0x7e
	start, final := 1, byte(firstFinal)
	switch p[1] {
	case '[':
		start, final = 2, firstCSIFinal
	case ']', 'P', 'X', '^', '_':
		return controlStringLen(p)
	}
	for i := start; i < len(p); i++ {
		switch b := p[i]; {
		case b < ' ' || b > lastFinal || i >= maxEscape:
			return i
		case b >= final:
			return i + 1
		}
	}
	return 0
}

// controlStringLen measures a sequence that carries a string, such as a window
// title or a link. An ESC that ends it starts a sequence of its own.
func controlStringLen(p []byte) int {
	for i := 2; i < len(p); i++ {
		switch {
		case p[i] == bel:
			return i + 1
		case p[i] == esc:
			return i
		case p[i] == '\n' || i >= maxEscape:
			return 2
		}
	}
	return 0
}

// isControl reports whether r would steer a terminal rather than print. That
// includes the overrides that make text read in another order than it runs.
func isControl(r rune) bool {
	if r < utf8.RuneSelf {
		return r < ' ' && r != '\t' && r != '\n' || r == 0x7f
	}
	return r < 0xa0 || r >= 0x202a && r <= 0x202e || r >= 0x2066 && r <= 0x2069
}

func isPlain(s string) bool {
	return !strings.ContainsFunc(s, func(r rune) bool { return r == utf8.RuneError || isControl(r) })
}
