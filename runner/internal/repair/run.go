package repair

import "strings"

// A run is backticks in a row, with any backslashes before and among them.
type run struct {
	start, end int
	count      int
	escaped    bool // the last backtick is

	// The offsets of the innermost bracket and ${ that are open here, or -1.
	// Quotes are not heeded, since the language around a run is unknown.
	bracket, substitution int
}

func findRuns(source string) []run {
	var runs []run
	open := []run{{bracket: -1, substitution: -1}}
	for i := range len(source) {
		here := open[len(open)-1]
		switch source[i] {
		case '(', '[', '{':
			here.bracket = i
			if strings.HasSuffix(source[:i+1], "${") {
				here.substitution = i
			}
			open = append(open, here)
		case ')', ']', '}':
			open = open[:max(len(open)-1, 1)]
		case '`':
			here.start = len(strings.TrimRight(source[:i], `\`))
			if len(runs) == 0 || runs[len(runs)-1].end != here.start {
				runs = append(runs, here)
			}
			last := &runs[len(runs)-1]
			last.end, last.count, last.escaped = i+1, last.count+1, (i-here.start)%2 == 1
		}
	}
	return runs
}

// withoutFirst returns what is left of a run that opens a literal.
func (r run) withoutFirst() run {
	r.start++
	r.count--
	return r
}

// withoutLast returns what is left of a run that ends a literal.
func (r run) withoutLast(source string) run {
	r.end--
	r.count--
	r.escaped = r.count > 0 && strings.HasSuffix(source[:r.end], "\\`") && !strings.HasSuffix(source[:r.end], "\\\\`")
	return r
}

// A shape is what the text around a run suggests about it.
type shape struct {
	opensCode  bool // f(`  x = `
	opensValue bool // the same, beyond what prose has
	opensSpan  bool // a `b
	spaced     bool // a ` b
	glued      bool // a`
	quoted     bool // "`"  (`)
	startsLine bool
	endsValue  bool // `)  `,  `.trim()
	endsCall   bool // `);
}

// shapeOf describes a run in the literal whose text starts at an offset.
func shapeOf(source string, r run, start int) shape {
	before, after := tail(source[min(start, r.start):r.start]), head(source[r.end:])
	token, next := strings.TrimRight(before, space), strings.TrimLeft(after, blank)
	apart := before == "" || endsWithAny(before, space)
	closed := strings.TrimLeft(after, " )]}")
	return shape{
		opensCode: endsWithAny(token, "([{=,:?+") || hasSuffix(token, "=>", "||", "&&", "return", "await") ||
			hasSuffix(before, " css", " html", " sql", " gql", " dedent", " $", "String.raw", "styled.div"),
		opensValue: hasSuffix(before, " = ", ": ", ", ", "(", "return "),
		opensSpan:  (apart || endsWithAny(before, "([=")) && (wordLength(after) > 0 || hasPrefix(after, "# ", "*** ")),
		spaced:     apart && startsWithAny(after, blank),
		glued:      !apart && !endsWithAny(before, `*_"'/|~>-`),
		quoted:     before != "" && hasPrefix(before[len(before)-1:]+after, `""`, "''", "()", "[]"),
		startsLine: strings.HasSuffix(strings.TrimRight(before, " \t+->"), "\n"),
		endsValue: next == "" || startsWithAny(next, ")]},;+\r\n") ||
			next[0] == '.' && hasPrefix(next[1+wordLength(next[1:]):], "("),
		endsCall: (hasPrefix(closed, ";") || closed != after && startsWithAny(closed, "\r\n")) &&
			!strings.Contains(after[:min(len(after), 6)], "`"),
	}
}
