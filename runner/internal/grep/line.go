package grep

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"unicode/utf8"
)

const (
	readSize = 64 << 10

	// A line longer than pieceSize is matched in pieces that overlap. Without
	// ripgrep, a match longer than the overlap is missed if it spans two.
	pieceSize    = 1 << 20
	pieceOverlap = 16 << 10

	// A line longer than maxShown is cut to that much, from a little before its match.
	maxShown    = 500
	shownBefore = 100
)

// A piece is all or part of a line, without its ending.
type piece struct {
	text        []byte
	first, last bool
}

// A lineReader matches lines of any length in bounded memory.
type lineReader struct {
	in      *bufio.Reader
	pattern *pattern // nil matches nothing
	buf     []byte
}

// next reads a line and returns the part of it to show: that around the first
// match, or else the start of a line that the caller knows to match. The error
// is [io.EOF] when no line is left.
func (r *lineReader) next(ctx context.Context) (shown []byte, matched bool, err error) {
	r.buf = r.buf[:0]
	for p := (piece{first: true}); !p.last; p.first = false {
		if err := ctx.Err(); err != nil {
			return nil, false, err
		}
		if p.last, err = r.fill(); err != nil {
			return nil, false, err
		}
		p.text = r.buf
		if !matched && r.pattern != nil {
			if at := r.pattern.forPiece(p).FindIndex(p.text); at != nil {
				shown, matched = p.around(at[0], at[1]), true
			}
		}
		if !matched && p.first {
			shown = p.around(0, 0)
		}
		if !p.last {
			r.buf = append(r.buf[:0], r.buf[charStart(r.buf, len(r.buf)-pieceOverlap):]...)
		}
	}
	return shown, matched, nil
}

// fill adds to buf until the line ends or buf holds a piece.
func (r *lineReader) fill() (ended bool, err error) {
	for len(r.buf) < pieceSize {
		data, err := r.in.ReadSlice('\n')
		r.buf = append(r.buf, data...)
		switch {
		case errors.Is(err, bufio.ErrBufferFull):
		case err == nil || errors.Is(err, io.EOF) && len(r.buf) > 0:
			r.buf = bytes.TrimSuffix(bytes.TrimSuffix(r.buf, []byte("\n")), []byte("\r"))
			return true, nil
		default:
			return false, err
		}
	}
	return false, nil
}

// around returns the text to show for a match. For a short line that is p.text.
func (p piece) around(start, end int) []byte {
	if p.first && p.last && len(p.text) <= maxShown {
		return p.text
	}
	from := 0
	if end > maxShown {
		from = charStart(p.text, max(start-shownBefore, 0))
	}
	to := charStart(p.text, min(from+maxShown, len(p.text)))
	var shown []byte
	if from > 0 || !p.first {
		shown = append(shown, "[line cut…] "...)
	}
	shown = append(shown, p.text[from:to]...)
	if to < len(p.text) || !p.last {
		shown = append(shown, " […line cut]"...)
	}
	return shown
}

// charStart moves i back to the start of the character that it is in.
func charStart(text []byte, i int) int {
	for back := 1; back < utf8.UTFMax && i > 0 && i < len(text) && !utf8.RuneStart(text[i]); back++ {
		i--
	}
	return i
}
