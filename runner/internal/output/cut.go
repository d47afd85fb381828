package output

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/berth/berth/internal/plain"
	"github.com/berth/berth/internal/size"
)

// A Value is a command's output as its script receives it.
type Value struct {
	// Bytes is the output as printed. Past the spool's memory it is a head, a
	// notice and a tail.
	Bytes []byte

	// Stored says which artifact has the bytes, or is "" if none was needed.
	Stored string
}

// Value ends a command's spool. A script's strings can't hold invalid UTF-8, so
// output with any is also stored once it is longer than rawOver bytes.
func (s *Spool) Value(rawOver int) Value {
	if len(s.buf) > rawOver && !s.spilling && !utf8.Valid(s.buf) {
		s.spill()
	}
	s.settle()
	if !s.spilling {
		return Value{Bytes: s.buf}
	}
	value := Value{Bytes: s.buf, Stored: fmt.Sprintf("A command printed %s. %s", size.Format(s.total), s.whereabouts())}
	if !s.overflowed() {
		return value
	}

	// The notice replaces the bytes around the gap in place, since a copy
	// would double the memory.
	notice := fmt.Sprintf("\n[Cut to %s (--bash-limit). %s]\n", size.Format(int64(len(s.buf))), value.Stored)
	margin := min(len(notice)/2+1, s.half)
	headEnd, tailStart := s.half-margin, s.half+margin
	for back := 1; back < utf8.UTFMax && headEnd > 0 && !utf8.RuneStart(s.buf[headEnd]); back++ {
		headEnd--
	}
	tail := fromRuneStart(s.buf[tailStart:])
	value.Bytes = append(append(s.buf[:headEnd], notice...), tail...)
	return value
}

// A Text is a job's output as the model receives it.
type Text struct {
	Text      string
	Truncated bool
	Artifact  string
}

// Text ends a job's spool, and returns plain text of at most limit bytes. If
// that takes a cut, the notice also carries the first of the given notes.
func (s *Spool) Text(limit int, notes []string) Text {
	var head, tail string
	if !s.overflowed() {
		head = plain.Text(string(s.buf))
		if len(head) <= limit {
			return Text{Text: head}
		}
		tail = head
		s.spill()
	}
	s.settle()
	if s.overflowed() {
		var stream plain.Stream // holds back a character that the head splits
		head, tail = stream.Write(s.buf[:s.half]), plain.Text(string(fromRuneStart(s.buf[s.half:])))
	}

	notice := fmt.Sprintf("The script printed %s, cut here to %s (--result-limit). %s",
		size.Format(s.total), size.Format(int64(limit)), s.whereabouts())
	for _, note := range notes {
		if len(notice)+len(note) < limit/4 {
			notice += " " + note
		}
	}
	notice = "[" + notice + "]\n"
	room := (limit - len(notice) - len("\n")) / 2
	return Text{
		Text:      headLines(head, room) + "\n" + notice + tailLines(tail, room),
		Truncated: true,
		Artifact:  s.artifact(),
	}
}

// headLines returns the start of s within n bytes, ending with a whole line
// unless that would waste much of the room.
func headLines(s string, n int) string {
	s = plain.Head(s, n)
	if end := strings.LastIndexByte(s, '\n'); end > n*3/4 {
		return s[:end]
	}
	return s
}

// tailLines is headLines for the end of s.
func tailLines(s string, n int) string {
	s = plain.Tail(s, n)
	if start := strings.IndexByte(s, '\n') + 1; start < min(n/4, len(s)) {
		return s[start:]
	}
	return s
}

// fromRuneStart drops the end of a split character from the start of p.
func fromRuneStart(p []byte) []byte {
	for skip := 1; skip < utf8.UTFMax && len(p) > 0 && !utf8.RuneStart(p[0]); skip++ {
		p = p[1:]
	}
	return p
}
