package view

import (
	"strings"
	"time"
	"unicode"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/internal/plain"
)

const (
	// followAfter is how long a script runs before a log shows its live output.
	followAfter = time.Second

	// maxFollowed bounds the live output that is remembered. Past it, output
	// is printed without waiting, and the result may repeat it.
	maxFollowed = 2 << 20
)

// A follower copies a slow script's live output to a log, which can't take
// text back, and keeps the result from repeating it.
type follower struct {
	job     string
	started time.Time

	clean     plain.Stream
	seen      strings.Builder
	following bool
	midLine   bool
}

// add returns what to print for a piece of output.
func (f *follower) add(e *coordinator.OutputDelta) string {
	text := f.clean.Write([]byte(e.Text))
	backlog := ""
	if !f.following && (e.Time.Sub(f.started) > followAfter || f.seen.Len()+len(text) > maxFollowed) {
		f.following = true
		backlog = "\n" + f.seen.String()
	}
	f.seen.WriteString(plain.Head(text, maxFollowed-f.seen.Len()))
	if !f.following {
		return ""
	}
	var b strings.Builder
	for line := range strings.Lines(backlog + text) {
		if !f.midLine && line != "\n" {
			b.WriteString(outputIndent)
		}
		b.WriteString(line)
		f.midLine = !strings.HasSuffix(line, "\n")
	}
	return b.String()
}

// unseen returns the lines of a result that were not printed live. A count
// stands in for printed lines that lie between others.
func (f *follower) unseen(lines []string) []string {
	printed := make(map[string]int)
	for line := range strings.Lines(f.seen.String()) {
		printed[strings.TrimRight(line, " \t\n")]++
	}
	var rest []string
	skipped := 0
	for _, line := range lines {
		key := strings.TrimRight(line, " \t")
		// An empty line or a lone bracket matches by chance, so it can't start
		// a run of printed lines in the middle.
		if printed[key] > 0 && (skipped > 0 || len(rest) == 0 || strings.ContainsFunc(key, isWordy)) {
			printed[key]--
			skipped++
			continue
		}
		if skipped > 0 && len(rest) > 0 {
			rest = append(rest, "… "+count(skipped, "line")+" shown above")
		}
		rest, skipped = append(rest, line), 0
	}
	return rest
}

func isWordy(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) }
