package imagebuild

import (
	"bytes"
	"fmt"
	"regexp"
	"strings"

	"github.com/berth/berth/internal/plain"
)

const (
	tailLines    = 12
	maxLineBytes = 400
	countEvery   = 50
)

// sayf writes one line of progress.
func (b *builder) sayf(format string, args ...any) {
	_, _ = fmt.Fprintf(b.Progress, format+"\n", args...) // A build outlives its audience.
}

// counter returns a function that counts the lines with a prefix, one for each
// package, and now and then reports how many. A total of zero is unknown.
func (b *builder) counter(prefix, verb string, total int) func(line string) {
	n := 0
	return func(line string) {
		if !strings.HasPrefix(line, prefix) {
			return
		}
		switch n++; {
		case n%countEvery != 0:
		case n <= total:
			b.sayf("  %d of %d %s", n, total, verb)
		default:
			b.sayf("  %d %s", n, verb)
		}
	}
}

// installLog returns a log that reports how far apt has come with some packages.
func (b *builder) installLog(total int) *toolLog {
	unpacked, setUp := b.counter("Unpacking ", "unpacked", total), b.counter("Setting up ", "set up", total)
	return &toolLog{onLine: func(line string) { unpacked(line); setUp(line) }}
}

// A toolLog takes a tool's output and keeps its last lines, cut to a length
// and cleared of control characters and of the credentials in URLs.
type toolLog struct {
	onLine  func(string) // if set, sees every line
	partial []byte
	tail    []string
}

var urlCredentials = regexp.MustCompile(`://[^/\s]*@`)

func (l *toolLog) Write(p []byte) (int, error) {
	for piece := range bytes.Lines(p) {
		l.partial = append(l.partial, piece[:min(len(piece), maxLineBytes-len(l.partial))]...)
		if piece[len(piece)-1] == '\n' {
			l.endLine()
		}
	}
	return len(p), nil
}

func (l *toolLog) endLine() {
	line := strings.TrimSpace(plain.Text(string(l.partial)))
	l.partial = l.partial[:0]
	if line == "" {
		return
	}
	line = urlCredentials.ReplaceAllString(line, "://")
	l.tail = append(l.tail[max(0, len(l.tail)-tailLines+1):], line)
	if l.onLine != nil {
		l.onLine(line)
	}
}

// String returns the last lines, each indented on a new line.
func (l *toolLog) String() string {
	l.endLine()
	return strings.Join(append([]string{""}, l.tail...), "\n  ")
}

// explain adds the operation and the tool's last words to an error, if any.
func (l *toolLog) explain(operation string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w%s", operation, err, l)
}
