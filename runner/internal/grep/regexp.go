package grep

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode/utf8"
)

// A pattern is a regular expression that can be matched against a piece of a
// line. It has a form for each kind of piece, as ^ and $ match only in some.
type pattern struct {
	whole, first, middle, last *regexp.Regexp
}

func compile(expr string) (*pattern, error) {
	tree, err := syntax.Parse(expr, syntax.Perl)
	if err != nil {
		return nil, fmt.Errorf("%w; put a backslash before any of ()[]{}*+?.|^$\\ that stands for itself "+
			"(look-around and back-references are not supported)", err)
	}
	if hasLineFeed(tree) {
		return nil, errors.New("the pattern contains a line break, but lines are matched one at a time; search for one line of it")
	}
	starts := []syntax.Op{syntax.OpBeginLine, syntax.OpBeginText}
	ends := []syntax.Op{syntax.OpEndLine, syntax.OpEndText}
	var p pattern
	var errs [4]error
	p.whole, errs[0] = regexp.Compile(expr)
	p.first, errs[1] = regexp.Compile(without(tree, ends).String())
	p.middle, errs[2] = regexp.Compile(without(tree, slices.Concat(starts, ends)).String())
	p.last, errs[3] = regexp.Compile(without(tree, starts).String())
	if err := errors.Join(errs[:]...); err != nil {
		return nil, err
	}
	return &p, nil
}

// dependsOnEngine reports whether a pattern that Go accepts uses syntax to which
// ripgrep gives another meaning: Perl classes and word boundaries, which ripgrep
// extends to Unicode, and nested classes and set operations, which Go takes literally.
func dependsOnEngine(expr string) bool {
	inClass := false
	for i := 0; i < len(expr); i++ {
		rest := expr[i:]
		switch {
		case rest[0] == '\\':
			if len(rest) > 1 && strings.IndexByte("wWdDsSbB<>", rest[1]) >= 0 {
				return true
			}
			i++
		case !inClass && rest[0] == '[':
			inClass = true
			// A closing bracket that comes first is a member of the class.
			members := strings.TrimPrefix(strings.TrimPrefix(rest[1:], "^"), "]")
			i += len(rest) - len(members) - 1
		case !inClass:
		case strings.HasPrefix(rest, "[:") && strings.Contains(rest, ":]"): // Both engines know [:alpha:].
			i += strings.Index(rest, ":]") + 1
		case rest[0] == '[', strings.HasPrefix(rest, "&&"), strings.HasPrefix(rest, "--"), strings.HasPrefix(rest, "~~"):
			return true
		case rest[0] == ']':
			inClass = false
		}
	}
	return false
}

// forPiece returns the form for a piece that starts its line, ends it, or both.
func (p *pattern) forPiece(at piece) *regexp.Regexp {
	switch {
	case at.first && at.last:
		return p.whole
	case at.first:
		return p.first
	case at.last:
		return p.last
	}
	return p.middle
}

// without returns a copy of tree in which ops never match.
func without(tree *syntax.Regexp, ops []syntax.Op) *syntax.Regexp {
	if slices.Contains(ops, tree.Op) {
		return &syntax.Regexp{Op: syntax.OpNoMatch}
	}
	clone := *tree
	clone.Sub = nil
	for _, sub := range tree.Sub {
		clone.Sub = append(clone.Sub, without(sub, ops))
	}
	return &clone
}

func hasLineFeed(tree *syntax.Regexp) bool {
	return tree.Op == syntax.OpLiteral && slices.Contains(tree.Rune, '\n') || slices.ContainsFunc(tree.Sub, hasLineFeed)
}

const byteOrderMark = "\ufeff"

// scan searches files without ripgrep.
func (s *search) scan(ctx context.Context, files []file) error {
	lines := lineReader{in: bufio.NewReaderSize(nil, readSize), pattern: s.pattern}
	for _, f := range files {
		if err := s.scanFile(ctx, &lines, f); err != nil {
			return err
		}
	}
	return nil
}

// scanFile searches one file with Go's regexp. It treats a read error as the end
// of the file.
func (s *search) scanFile(ctx context.Context, lines *lineReader, f file) error {
	in, err := open(f.abs)
	if err != nil {
		return ctx.Err()
	}
	defer in.Close()
	lines.in.Reset(f.enc.NewReader(in))
	if head, _ := lines.in.Peek(len(byteOrderMark)); string(head) == byteOrderMark {
		_, _ = lines.in.Discard(len(head)) // can't fail: it is buffered
	}
	for number := 1; ; number++ {
		shown, matched, err := lines.next(ctx)
		switch {
		case err != nil:
			return ctx.Err()
		case !matched:
			continue
		case s.args.FilesOnly:
			return s.out.addFile(f)
		}
		if err := s.out.addMatch(f, number, string(shown)); err != nil {
			return err
		}
	}
}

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
		p.last, err = r.fill()
		if err != nil {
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
