package chunk

import "strings"

const (
	minRun     = 32  // a shorter word is not taken for data
	minEncoded = 512 // a few digests do not make a file data
)

// encoded reports whether a file is mostly base64 or hex. It weighs only what
// would be indexed, which is the first MaxText bytes of a line.
func encoded(f *file, ext string) bool {
	// People write these, and what stands beside their tables and images is worth finding.
	written := isMarkdown(ext) || languageOf(ext) != nil || ext == ".ipynb"
	var data, total int
	for i := range f.lines() {
		line := strings.TrimSpace(f.line(i))
		if written && len(line) > MaxText {
			continue
		}
		line = line[:min(len(line), MaxText)]
		data, total = data+encodedBytes(line), total+len(line)
	}
	if written {
		return data >= minEncoded && data*10 > total*9
	}
	return data >= minEncoded && data*3 > total*2
}

// encodedBytes returns how much of a line is base64 or hex.
func encodedBytes(line string) (n int) {
	if len(line) < minRun {
		return 0
	}
	if strings.Trim(line, "0123456789abcdefABCDEFx,: ") == "" && strings.ContainsAny(line, "abcdefABCDEFx") && strings.ContainsAny(line, "0123456789") {
		return len(line) // a dump, or a table of bytes
	}
	for word := range strings.FieldsFuncSeq(line, func(r rune) bool { return classOf(r) == outside }) {
		if len(word) >= minRun && scrambled(word) {
			n += len(word)
		}
	}
	return n
}

// scrambled reports whether a word has digits, and changes between them and the
// two cases more often than names and paths do.
func scrambled(word string) bool {
	var digits, changes int
	last := outside
	for _, r := range word {
		c := classOf(r)
		if c == digit {
			digits++
		}
		if c != last && c != sign {
			changes, last = changes+1, c
		}
	}
	return digits*20 >= len(word) && changes*3 >= len(word)
}

// A class is a character's part in the alphabets of base64.
type class int

const (
	outside class = iota
	digit
	lower
	upper
	sign
)

func classOf(r rune) class {
	switch {
	case '0' <= r && r <= '9':
		return digit
	case 'a' <= r && r <= 'z':
		return lower
	case 'A' <= r && r <= 'Z':
		return upper
	case r == '+', r == '/', r == '-', r == '_':
		return sign
	}
	return outside
}
