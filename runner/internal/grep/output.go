package grep

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/berth/berth/internal/plain"
)

const (
	defaultMaxLines = 500
	maxOutputBytes  = 16 << 20 // whatever maxLines says
)

// errFull ends a search that has found more than it may return.
var errFull = errors.New("the output is full")

// An output collects the lines of a result.
type output struct {
	strings.Builder
	lines, maxLines uint
}

func newOutput(maxLines uint) *output {
	return &output{maxLines: cmp.Or(maxLines, defaultMaxLines)}
}

func (o *output) addFile(f file) error { return o.add(showPath(f.shown)) }

func (o *output) addMatch(f file, number int, text string) error {
	// A carriage return would hide the text before it, which may be the match.
	text = plain.Text(strings.ReplaceAll(text, "\r", " "))
	return o.add(showPath(f.shown) + ":" + strconv.Itoa(number) + ":" + text)
}

func (o *output) add(line string) error {
	switch {
	case o.lines == o.maxLines:
		fmt.Fprintf(o, "[cut at %d lines; to see more, raise maxLines or narrow the pattern, path or glob]\n", o.lines)
		return errFull
	case o.Len() > maxOutputBytes:
		fmt.Fprintf(o, "[cut at %d MiB; to see more, narrow the pattern, path or glob]\n", maxOutputBytes>>20)
		return errFull
	}
	o.lines++
	o.WriteString(line)
	o.WriteByte('\n')
	return nil
}

// showPath quotes a path that is not one line of plain text.
func showPath(path string) string {
	if plain.Line(path) != path {
		return strconv.Quote(path)
	}
	return path
}
