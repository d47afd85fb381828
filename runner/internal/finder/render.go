package finder

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/berth/berth/internal/plain"
	"github.com/berth/berth/search"
)

const (
	excerptLines = 16
	lineBytes    = 160

	// linesBefore is how many lines lead up to the one that an excerpt is chosen for.
	linesBefore = 2

	// bytesBefore is how much of a long line leads up to its first matching word.
	bytesBefore = 40

	// Words shorter than minWord are found inside too many others to guide an excerpt.
	minWord = 3

	noHits = "No code matches the query."
)

// render returns a result as text for a model. A line of a file always follows
// its number, so it can't pass for a heading or a note.
func render(query string, result search.Result) string {
	var parts []string
	words := wordsOf(query)
	for _, hit := range result.Hits {
		parts = append(parts, heading(hit)+excerpt(hit, words))
	}
	if len(parts) == 0 {
		parts = append(parts, noHits+"\n")
	}
	if result.Note != "" {
		parts = append(parts, "["+plain.Line(result.Note)+"]\n")
	}
	return strings.Join(parts, "\n")
}

func heading(hit search.Hit) string {
	path := hit.Path
	if plain.Line(path) != path {
		path = strconv.Quote(path)
	}
	return fmt.Sprintf("%s:%d-%d\n", path, hit.StartLine, hit.EndLine)
}

// excerpt returns some of a hit's lines, numbered, and marks what it leaves out.
func excerpt(hit search.Hit, words []string) string {
	lines := strings.Split(strings.TrimSuffix(hit.Text, "\n"), "\n")
	start := bestStart(lines, words)
	end := min(start+excerptLines, len(lines))

	var b strings.Builder
	if start > 0 && hit.Name != "" {
		b.WriteString("… in " + cut(plain.Line(hit.Name)) + "\n")
	} else if start > 0 {
		b.WriteString("…\n")
	}
	for i := start; i < end; i++ {
		line := fmt.Sprintf("%d  %s", hit.StartLine+i, cutAround(plain.Text(lines[i]), words))
		b.WriteString(strings.TrimRightFunc(line, unicode.IsSpace) + "\n")
	}
	if end < len(lines) {
		b.WriteString("…\n")
	}
	return b.String()
}

// bestStart returns where the excerpt with the most of the words begins. That
// is the first line, unless another does better.
func bestStart(lines, words []string) (best int) {
	count := func(lines []string) (n int) {
		text := strings.ToLower(strings.Join(lines, "\n"))
		for _, word := range words {
			if strings.Contains(text, word) {
				n++
			}
		}
		return n
	}
	if len(lines) <= excerptLines {
		return 0
	}
	most := count(lines[:excerptLines])
	for i := linesBefore; i < len(lines); i++ {
		if count(lines[i:i+1]) == 0 {
			continue
		}
		start := min(i-linesBefore, len(lines)-excerptLines)
		if n := count(lines[start : start+excerptLines]); n > most {
			best, most = start, n
		}
	}
	return best
}

// wordsOf returns a query's different words, in lower case.
func wordsOf(query string) []string {
	words := strings.FieldsFunc(strings.ToLower(query), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
	words = slices.DeleteFunc(words, func(word string) bool { return len(word) < minWord })
	slices.Sort(words)
	return slices.Compact(words)
}

// cutAround shortens a long line to the part with the first of the words in it.
func cutAround(line string, words []string) string {
	if len(line) <= lineBytes {
		return line
	}
	// Lower case has as many characters, but not always as many bytes.
	lower := strings.ToLower(line)
	first, length := len(lower), 0
	for _, word := range words {
		if i := strings.Index(lower, word); i >= 0 && i < first {
			first, length = i, len(word)
		}
	}
	at := len(string([]rune(line)[:utf8.RuneCountInString(lower[:first])]))
	if length == 0 || at <= bytesBefore || at+length <= lineBytes-bytesBefore {
		return cut(line)
	}
	return "…" + cut(plain.Tail(line, max(len(line)-at+bytesBefore, lineBytes)))
}

func cut(line string) string {
	if len(line) <= lineBytes {
		return line
	}
	return plain.Head(line, lineBytes) + "…"
}
