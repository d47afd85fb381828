package chunk

import (
	"hash/crc32"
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
			s = f.trim(s)
			if s.from < s.to {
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

// looseText is the most bytes in a chunk that is not a single declaration.
const looseText = MaxText / 2

// A boundary is a line at which a chunk may start. A higher rank is a better place
// to split.
type boundary struct {
	line int
	rank uint64
}

// cut divides s into parts of at most limit bytes, as far as the boundaries allow.
// They must lie inside s, in order.
//
// Each part ends at the best boundary within the limit. Ranks depend on content,
// so after an edit has moved one boundary, the later ones stay where they were.
func (f *file) cut(s span, boundaries []boundary, limit int) []span {
	var parts []span
	for len(boundaries) > 0 && f.size(s.from, s.to) > limit {
		best, bestRank := 0, uint64(0)
		for i, next := range boundaries {
			if f.size(s.from, next.line) > limit {
				break
			}
			rank := next.rank
			if min(f.size(s.from, next.line), f.size(next.line, s.to)) < limit/4 {
				rank = 0 // it would leave a very small part
			}
			if rank >= bestRank {
				best, bestRank = i, rank
			}
		}
		parts = append(parts, span{from: s.from, to: boundaries[best].line, name: s.name})
		s.from, boundaries = boundaries[best].line, boundaries[best+1:]
	}
	return append(parts, s)
}

// cutLines divides s between lines. Only a part with one line of text exceeds limit.
func (f *file) cutLines(s span, limit int) []span {
	s = f.trim(s)
	if f.size(s.from, s.to) <= limit {
		return []span{s}
	}
	boundaries := make([]boundary, 0, s.to-s.from)
	for i := s.from + 1; i < s.to; i++ {
		if !f.blank(i) {
			const context = 64 // enough to tell apart lines that hold only a bracket
			boundaries = append(boundaries, boundary{line: i, rank: f.startScore(i)<<32 | hash(clip(f.text[f.starts[i]:], context))})
		}
	}
	return f.cut(s, boundaries, limit)
}

// startScore rates line i, which is not the first, as the start of a chunk. In any
// language the best start is an outer statement or paragraph after a blank line.
// The worst ends a block, or separates a comment from its subject.
func (f *file) startScore(i int) uint64 {
	const deepest = 100
	line, previous := f.line(i), strings.TrimSpace(f.line(i-1))
	text := strings.TrimLeft(line, " \t")
	if hasAnyPrefix(text, "}", ")", "]", "</", "else", "elif", "except", "finally") ||
		hasAnyPrefix(previous, "//", "/*", "* ", "*/", "# ", "@") {
		return 1
	}
	startScore := 2 * (1 + deepest - min(len(line)-len(text), deepest))
	if previous == "" {
		startScore++
	}
	return uint64(startScore)
}

// hash gives the same text the same rank in every process.
func hash(s string) uint64 {
	return uint64(crc32.ChecksumIEEE([]byte(s)))
}

func hasAnyPrefix(s string, prefixes ...string) bool {
	for _, prefix := range prefixes {
		if strings.HasPrefix(s, prefix) {
			return true
		}
	}
	return false
}
