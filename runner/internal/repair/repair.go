// Package repair escapes template literals into which a model put Markdown or
// source code as it stands. It finds where each literal was meant to end, works
// out what its text was meant to be, and refuses where there are two answers.
//
// The package knows only enough JavaScript to tell code from prose. Callers give
// it scripts that a real parser has rejected, and have that parser check the result.
//
// # Where a literal ends
//
// Of the ways to divide the script into code and literals, the one that assumes
// least wins: the code reads as JavaScript, and the text's backticks pair up. Two
// equally good ones are refused. A missing bracket, comma or closing backtick
// stays a syntax error, and so does text with an unclosed literal of its own,
// which looks the same. Correct literals keep their meaning, and of tagged ones
// only String.raw is repaired. Text such as `a`.b`c` parses as a tagged literal,
// so it never gets here.
//
// # Substitutions
//
// A ${…} is enclosed if it is in one of the text's code spans or fences. The text
// declares a name by assigning it or by having it in a parameter list.
//
//   - A name that the script lacks is text. It is refused if it may use a custom
//     helper: a call that is not enclosed, or an await outside a span.
//   - One of only built-in helpers, text, globals and constants is substituted,
//     but refused if other ${…} are text. A lone word or number is text. In a span
//     it is text if it uses no helper that the text leaves undeclared, and any
//     other enclosed one is refused.
//   - A variable of the script's is substituted. It is refused if the text declares
//     it, or if other ${…} are text and the script uses it elsewhere.
//   - An enclosed variable is substituted if only the script declares it and has no
//     other use for it, is text if both declare it and the script uses it
//     elsewhere, and is otherwise refused.
//
// # Backslashes
//
//   - One or two before a backtick are an escape. In a literal of the text's own,
//     that is refused.
//   - \d, \1, C:\users, a shell's line continuation or "\n" in quotes makes every
//     backslash of the literal text.
//   - \$ is $, unless other backslashes are text.
//   - "\$" or "\u00e9" in quotes goes the way of the other backslashes, and is
//     refused if there are none.
//   - \u2014 outside quotes is its character in a one-line literal. It is refused in
//     a longer one, or if other backslashes are text.
//   - \n outside quotes is a line break in a one-line literal. In a longer one it is
//     text if other backslashes are, and is otherwise refused.
//   - \\ with none of those is one backslash if the literal also escapes a backtick
//     or ${, and is otherwise refused.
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
