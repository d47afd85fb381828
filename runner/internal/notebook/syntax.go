package notebook

import (
	"encoding/json"
	"errors"
	"strings"
)

const space = " \t\r\n"

// checkSyntax accepts JSON as Python writes it. With an error, it returns the
// line at fault.
func checkSyntax(text string) (line int, err error) {
	strict := strictJSON(text)
	err = json.Unmarshal([]byte(strict), new(json.RawMessage))
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		line = 1 + strings.Count(strict[:max(syntax.Offset-1, 0)], "\n")
	}
	return line, err
}

// nonFinite replaces the numbers that Python writes but JSON lacks.
var nonFinite = strings.NewReplacer("NaN", "null", "-Infinity", "null", "Infinity", "null")

// strictJSON applies [nonFinite] outside strings.
func strictJSON(text string) string {
	var b strings.Builder
	b.Grow(len(text))
	for {
		start := strings.IndexByte(text, '"')
		if start < 0 {
			return b.String() + nonFinite.Replace(text)
		}
		end := stringEnd(text, start)
		b.WriteString(nonFinite.Replace(text[:start]))
		b.WriteString(text[start:end])
		text = text[end:]
	}
}

// stringEnd returns the offset after the string that opens at start.
func stringEnd(text string, start int) int {
	for i := start + 1; i < len(text); i++ {
		switch text[i] {
		case '\\':
			i++
		case '"':
			return i + 1
		}
	}
	return len(text)
}

// valueEnd returns the offset after the value that begins at start, inside a
// well-formed object or array.
func valueEnd(text string, start int) int {
	if c := text[start]; c != '"' && c != '[' && c != '{' {
		return start + strings.IndexAny(text[start:], space+",]}")
	}
	for i, depth := start, 0; ; {
		switch text[i] {
		case '"':
			i = stringEnd(text, i) - 1
		case '[', '{':
			depth++
		case ']', '}':
			depth--
		}
		if i++; depth == 0 {
			return i
		}
	}
}

// skip returns the first offset from start whose byte is not in set.
func skip(text string, start int, set string) int {
	return len(text) - len(strings.TrimLeft(text[start:], set))
}
