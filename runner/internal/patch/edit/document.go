package edit

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"

	"github.com/berth/berth/internal/charset"
	"github.com/berth/berth/runner/internal/patch/syntax"
)

const bom = "\ufeff"

var errBinary = errors.New("it is a binary file, which hunks can't change; use bash for it")

// A document is a file's content, in lines.
type document struct {
	bom    string // the byte order mark, if any
	text   string // the rest: the file's own bytes, except that UTF-16 is decoded
	starts []int  // where each line starts, and then where the last ends

	valid  bool              // the text is UTF-8
	latin1 bool              // new lines are to be encoded so
	utf16  encoding.Encoding // nil for other encodings

	markMoves, markDropped bool // what an exact diff does to the byte order mark
}

func newDocument(content string, hunks []syntax.Hunk) (*document, error) {
	d := &document{valid: true}
	if !utf8.ValidString(content) || strings.Contains(content, "\x00") {
		var err error
		if content, err = d.decode(content); err != nil {
			return nil, err
		}
		// A patch that is not UTF-8 already has the bytes that it means.
		d.latin1 = d.latin1 && !slices.ContainsFunc(hunks, func(h syntax.Hunk) bool {
			return slices.ContainsFunc(h.Lines, func(l syntax.Line) bool { return !utf8.ValidString(l.Text) })
		})
	}
	d.text = strings.TrimPrefix(content, bom)
	d.bom = content[:len(content)-len(d.text)]
	d.starts = make([]int, 1, strings.Count(d.text, "\n")+2)
	end := 0
	for line := range strings.Lines(d.text) {
		end += len(line)
		d.starts = append(d.starts, end)
	}
	if d.text == "" && d.bom != "" && slices.ContainsFunc(hunks, func(h syntax.Hunk) bool { return len(oldSide(h)) > 0 }) {
		d.starts = append(d.starts, 0) // to a diff, a mark alone is a line
	}
	return d, nil
}

func (d *document) decode(content string) (string, error) {
	_, enc, ok := charset.Decode([]byte(content))
	switch {
	case !ok:
		return "", errBinary
	case enc == charset.UTF16LE:
		d.utf16 = unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	case enc == charset.UTF16BE:
		d.utf16 = unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
	default:
		d.valid, d.latin1 = false, enc == charset.Windows1252 && !strings.HasPrefix(content, bom)
		return content, nil
	}
	if text, err := d.utf16.NewDecoder().String(content); err == nil {
		if back, err := d.encode(text); err == nil && back == content {
			return text, nil
		}
	}
	return "", errors.New("it is damaged UTF-16, which a patch would damage further; convert it with iconv in bash")
}

// encode turns a whole text into the file's bytes.
func (d *document) encode(text string) (string, error) {
	if d.utf16 == nil {
		return text, nil
	}
	return d.utf16.NewEncoder().String(text)
}

// encodeLine makes a new line fit for d.text.
func (d *document) encodeLine(line string) (string, error) {
	if !d.latin1 {
		return line, nil
	}
	encoded := make([]byte, 0, len(line))
	for _, r := range line {
		c, ok := charmap.Windows1252.EncodeRune(r)
		if !ok {
			return "", fmt.Errorf("the file is %s, which has no %q; write it as an escape, or first convert the file with iconv in bash",
				charset.Windows1252, r)
		}
		encoded = append(encoded, c)
	}
	return string(encoded), nil
}

func (d *document) len() int { return len(d.starts) - 1 }

// line returns line i, counted from 0, with its ending.
func (d *document) line(i int) string { return d.text[d.starts[i]:d.starts[i+1]] }

// bare returns line i as [bare] would.
func (d *document) bare(i int) string {
	line := strings.TrimSuffix(d.line(i), "\n")
	if d.valid {
		return strings.TrimPrefix(strings.TrimSuffix(line, "\r"), bom)
	}
	return bare(line)
}

// ending returns the ending of line i, or of the nearest line that has one.
func (d *document) ending(i int) string {
	for i = min(max(i, 0), d.len()-1); i >= 0; i-- {
		if line := d.line(i); strings.HasSuffix(line, "\r\n") {
			return "\r\n"
		} else if strings.HasSuffix(line, "\n") {
			break
		}
	}
	return "\n"
}

// bare returns a line as a model reads it: in UTF-8, without an ending or a mark.
func bare(line string) string {
	line = strings.TrimPrefix(strings.TrimSuffix(line, "\r"), bom)
	if utf8.ValidString(line) {
		return line
	}
	var b strings.Builder
	for line != "" {
		r, size := utf8.DecodeRuneInString(line)
		if r == utf8.RuneError && size == 1 {
			r = charmap.Windows1252.DecodeByte(line[0])
		}
		b.WriteRune(r)
		line = line[size:]
	}
	return b.String()
}

// oldSide returns the bare lines that a hunk expects to find.
func oldSide(h syntax.Hunk) []string {
	var lines []string
	for _, line := range h.Lines {
		if line.Kind != syntax.Added {
			lines = append(lines, bare(line.Text))
		}
	}
	return lines
}
