package chunk

import (
	"hash/crc32"
	"strings"
)

// looseText is the most bytes in a chunk that no declaration holds together.
const looseText = MaxText / 2

// A seam is a line at which a chunk may start. Higher ranks are better places.
type seam struct {
	line int
	rank uint64
}

// cut divides s into parts of at most limit bytes, where the seams allow it.
// They lie inside s, in order.
//
// Each part ends at the best seam within reach. Ranks come from content, so
// after an edit has moved one boundary, the next ones fall where they did.
func (f *file) cut(s span, seams []seam, limit int) []span {
	var parts []span
	for len(seams) > 0 && f.size(s.from, s.to) > limit {
		best, bestRank := 0, uint64(0)
		for i, next := range seams {
			if f.size(s.from, next.line) > limit {
				break
			}
			rank := next.rank
			if min(f.size(s.from, next.line), f.size(next.line, s.to)) < limit/4 {
				rank = 0 // it would leave a scrap
			}
			if rank >= bestRank {
				best, bestRank = i, rank
			}
		}
		parts = append(parts, span{from: s.from, to: seams[best].line, name: s.name})
		s.from, seams = seams[best].line, seams[best+1:]
	}
	return append(parts, s)
}

// cutLines divides s between lines. Only a part with one line of text exceeds limit.
func (f *file) cutLines(s span, limit int) []span {
	s = f.trim(s)
	if f.size(s.from, s.to) <= limit {
		return []span{s}
	}
	seams := make([]seam, 0, s.to-s.from)
	for i := s.from + 1; i < s.to; i++ {
		if !f.blank(i) {
			const context = 64 // enough to tell apart lines that hold only a bracket
			seams = append(seams, seam{line: i, rank: f.fitness(i)<<32 | hash(clip(f.text[f.starts[i]:], context))})
		}
	}
	return f.cut(s, seams, limit)
}

// fitness judges line i, which is not the first, as the start of a chunk. In
// any language the best is an outer statement or paragraph after a blank line,
// and the worst ends a block or parts a comment from its subject.
func (f *file) fitness(i int) uint64 {
	const deepest = 100
	line, previous := f.line(i), strings.TrimSpace(f.line(i-1))
	text := strings.TrimLeft(line, " \t")
	if hasAnyPrefix(text, "}", ")", "]", "</", "else", "elif", "except", "finally") ||
		hasAnyPrefix(previous, "//", "/*", "* ", "*/", "# ", "@") {
		return 1
	}
	fitness := 2 * (1 + deepest - min(len(line)-len(text), deepest))
	if previous == "" {
		fitness++
	}
	return uint64(fitness)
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
