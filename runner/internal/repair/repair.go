package repair

import (
	"errors"
	"fmt"
	"strings"
)

// ErrNoRepair means that no way of reading the literals makes sense of the script.
var ErrNoRepair = errors.New("no template literal can be repaired")

// An AmbiguityError is a literal that has two plausible readings.
type AmbiguityError struct {
	Line  int    // from 1
	Doubt string // completes "it is unclear"
}

func (e *AmbiguityError) Error() string {
	return fmt.Sprintf("the template literal at line %d was not repaired, because it is unclear %s", e.Line, e.Doubt)
}

func ambiguous(source string, offset int, doubt string) error {
	return &AmbiguityError{Line: 1 + strings.Count(source[:offset], "\n"), Doubt: doubt}
}

// Lines is where a literal stands, counting from 1.
type Lines struct {
	First, Last int
	Kept        int // the line of its first unescaped ${…} that was kept as text, or 0
}

// Script returns source with its broken literals escaped, and where they are.
// Every line keeps its number. It takes time in proportion to len(source).
// The helpers are the globals that the script has beyond JavaScript's own.
func Script(source string, helpers ...string) (string, []Lines, error) {
	literals, err := locate(source)
	if err != nil {
		return "", nil, err
	}
	known := scope{names: namesIn(source, literals), helpers: set(strings.Join(helpers, " "))}

	var out strings.Builder
	var repaired []Lines
	copied, line := 0, 1
	for _, l := range literals {
		if !l.broken {
			continue
		}
		text, kept, err := rewrite(source, l, known)
		if err != nil {
			return "", nil, err
		}
		first := line + strings.Count(source[copied:l.start], "\n")
		line = first + strings.Count(source[l.start:l.end], "\n")
		lines := Lines{First: first, Last: line}
		if kept > 0 {
			lines.Kept = first + strings.Count(source[l.start:kept], "\n")
		}
		repaired = append(repaired, lines)
		out.WriteString(source[copied:l.start])
		out.WriteString(text)
		copied = l.end
	}
	if repaired == nil {
		return "", nil, ErrNoRepair
	}
	return out.String() + source[copied:], repaired, nil
}
