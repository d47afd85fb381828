package chunk

import (
	"strings"
	"unicode/utf8"
)

// maxName is the most bytes in the name of a chunk.
const maxName = 200

// A file is text with LF endings and no byte order mark. Its lines count from 0.
type file struct {
	text   string
	starts []int // the offset of each line, then the length of text
}

// A span is the lines [from, to) of a file, and what to call them.
type span struct {
	from, to int
	name     string
}

func newFile(text string) *file {
	text = strings.TrimPrefix(text, "\ufeff")
	text = strings.ReplaceAll(text, "\r\n", "\n")
	if !strings.HasSuffix(text, "\n") {
		text += "\n" // some grammars need it to end a directive or a statement
	}
	starts := make([]int, 1, strings.Count(text, "\n")+1)
	for line := range strings.Lines(text) {
		starts = append(starts, starts[len(starts)-1]+len(line))
	}
	return &file{text: text, starts: starts}
}

func (f *file) lines() int { return len(f.starts) - 1 }

// line returns line i without its ending.
func (f *file) line(i int) string { return f.text[f.starts[i] : f.starts[i+1]-1] }

func (f *file) blank(i int) bool { return strings.TrimSpace(f.line(i)) == "" }

// size returns the bytes in the lines [from, to).
func (f *file) size(from, to int) int { return f.starts[to] - f.starts[from] }

// trim drops the blank lines at both ends of s.
func (f *file) trim(s span) span {
	for s.from < s.to && f.blank(s.from) {
		s.from++
	}
	for s.from < s.to && f.blank(s.to-1) {
		s.to--
	}
	return s
}

// chunks turns spans into chunks, cutting those that are too large for one.
func (f *file) chunks(spans []span) []Chunk {
	var chunks []Chunk
	for _, whole := range spans {
		name := clip(whole.name, maxName)
		for _, s := range f.cutLines(whole, MaxText) {
			if s = f.trim(s); s.from < s.to {
				text := clip(f.text[f.starts[s.from]:f.starts[s.to]-1], MaxText)
				chunks = append(chunks, Chunk{StartLine: s.from + 1, EndLine: s.to, Name: name, Text: text})
			}
		}
	}
	return chunks
}

// clip returns as many whole characters of s as fit in limit bytes.
func clip(s string, limit int) string {
	if len(s) <= limit {
		return s
	}
	for !utf8.RuneStart(s[limit]) {
		limit--
	}
	return s[:limit]
}

// tidy makes a name of s: one line, with single spaces, and not too long.
func tidy(s string) string {
	return strings.Join(strings.Fields(clip(s, maxName)), " ")
}

// qualify joins two names, either of which may be empty.
func qualify(outer, separator, inner string) string {
	if outer == "" || inner == "" {
		return outer + inner
	}
	return outer + separator + inner
}
