package chunk

import (
	"strings"
)

var (
	atxHeading   = lazy(`^ {0,3}(#{1,6})(?:[ \t]+(.*?))??(?:[ \t]+#+)?[ \t]*$`)
	setextRule   = lazy(`^ {0,3}(?:=+|-+)[ \t]*$`)
	fenceOpening = lazy("^[ \t]*(?:(?:[-*+]|\\d+[.)])[ \t]+)?(?:(`{3,})[^`]*$|(~{3,}))")
	// otherBlock starts a list item, quotation, table, tag or indented code.
	otherBlock = lazy(`^(?: {4}|\t| {0,3}(?:[>|<]|(?:[-*+]|\d+[.)])[ \t]))`)
)

func isMarkdown(ext string) bool {
	return ext == ".md" || ext == ".markdown" || ext == ".mdx"
}

// A heading is the lines [from, to) of a Markdown file.
type heading struct {
	from, to int
	level    int // from 1 to 6
	title    string
}

// sections divides a Markdown file at its headings. One that has only a
// subheading under it stays with that.
func sections(f *file) []span {
	var (
		spans    []span
		current  span
		titles   [6]string
		previous heading
	)
	for _, h := range headings(f) {
		between := f.trim(span{from: previous.to, to: h.from})
		if between.from < between.to || h.level <= previous.level {
			current.to = h.from
			spans = append(spans, current)
			current.from = h.from
		}
		clear(titles[h.level:])
		titles[h.level-1], current.name, previous = h.title, "", h
		for _, title := range titles {
			current.name = qualify(current.name, " > ", title)
		}
	}
	current.to = f.lines()
	return append(spans, current)
}

// headings finds the headings outside front matter, fenced code and comments.
func headings(f *file) []heading {
	var found []heading
	start := frontMatter(f) // of the block that line i is in
	for i := start; i < f.lines(); i++ {
		line := f.line(i)
		atx, fence := atxHeading().FindStringSubmatch(line), fenceOpening().FindStringSubmatch(line)
		switch {
		case atx != nil:
			found = append(found, heading{from: i, to: i + 1, level: len(atx[1]), title: tidy(atx[2])})
		case fence != nil:
			i = f.find(i+1, func(line string) bool { return closesFence(line, fence[1]+fence[2]) })
		case strings.HasPrefix(line, "<!--"):
			i = f.find(i, func(line string) bool { return strings.Contains(line, "-->") })
		case setextRule().MatchString(line):
			if isParagraph(f, start, i) {
				found = append(found, setextHeading(f, start, i))
			}
		case !f.blank(i):
			continue
		}
		start = i + 1
	}
	return found
}

func isParagraph(f *file, from, to int) bool {
	for i := from; i < to; i++ {
		if otherBlock().MatchString(f.line(i)) {
			return false
		}
	}
	return from < to
}

// setextHeading returns the heading that starts at line from and is underlined by line rule.
func setextHeading(f *file, from, rule int) heading {
	h := heading{from: from, to: rule + 1, level: 2, title: tidy(f.text[f.starts[from]:f.starts[rule]])}
	if strings.Contains(f.line(rule), "=") {
		h.level = 1
	}
	return h
}

func closesFence(line, fence string) bool {
	line = strings.TrimSpace(line)
	return strings.HasPrefix(line, fence) && strings.Trim(line, fence[:1]) == ""
}

// frontMatter returns the number of lines of YAML or TOML that open the file.
func frontMatter(f *file) int {
	if mark := f.line(0); mark == "---" || mark == "+++" {
		if end := f.find(1, func(line string) bool { return line == mark }); end < f.lines() {
			return end + 1
		}
	}
	return 0
}

// find returns the first line from i on that matches, or else the number of lines.
func (f *file) find(i int, matches func(line string) bool) int {
	for i < f.lines() && !matches(f.line(i)) {
		i++
	}
	return i
}
