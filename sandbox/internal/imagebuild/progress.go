package imagebuild

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"regexp"
	"strings"
	"time"

	"github.com/berth/berth/internal/plain"
	"github.com/berth/berth/internal/size"
	"github.com/berth/berth/sandbox/internal/docker"
)

const (
	tailLines    = 12
	maxLineBytes = 400
	countEvery   = 50
)

// progressf writes one line of progress.
func (b *builder) progressf(format string, args ...any) {
	_, _ = fmt.Fprintf(b.Progress, format+"\n", args...) // A failure to report doesn't stop the build.
}

// counter returns a function that counts the lines with a prefix, one for each
// package, and now and then reports how many. A total of zero is unknown.
func (b *builder) counter(prefix, verb string, total int) func(line string) {
	n := 0
	return func(line string) {
		if !strings.HasPrefix(line, prefix) {
			return
		}
		n++
		switch {
		case n%countEvery != 0:
		case n <= total:
			b.progressf("  %d of %d %s", n, total, verb)
		default:
			b.progressf("  %d %s", n, verb)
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

// explain adds the operation and the tool's last lines of output to an error, if any.
func (l *toolLog) explain(operation string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w%s", operation, err, l)
}

// pullReportEvery is the least time between two lines about one pull.
const pullReportEvery = 3 * time.Second

// Pull fetches an image from its registry with the user's Docker credentials,
// and writes a few plain lines to progress as it goes.
func Pull(ctx context.Context, client *docker.Client, name string, progress io.Writer) error {
	start := time.Now()
	fmt.Fprintf(progress, "Pulling image %s\n", name)
	err := client.PullImage(ctx, name, pullReporter(progress))
	if err != nil {
		return fmt.Errorf("can't pull image %s: %w", name, err)
	}
	fmt.Fprintf(progress, "Pulled image %s in %s\n", name, time.Since(start).Round(time.Second))
	return nil
}

// pullReporter returns a function that writes a line now and then, if the progress has changed.
func pullReporter(w io.Writer) func(docker.PullProgress) {
	var last docker.PullProgress
	lastTime := time.Now()
	return func(p docker.PullProgress) {
		if p == last || time.Since(lastTime) < pullReportEvery {
			return
		}
		last, lastTime = p, time.Now()
		fmt.Fprintf(w, "  %s downloaded, %d of %d layers ready\n", size.Format(p.Downloaded), p.Done, p.Layers)
	}
}
