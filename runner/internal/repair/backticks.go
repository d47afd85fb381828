package repair

import (
	"strings"
)

// A run is backticks in a row, with any backslashes before and among them.
type run struct {
	start, end int
	count      int
	escaped    bool // the last backtick is

	// The offsets of the innermost bracket and ${ that are open here, or -1.
	// Quotes are ignored, since the language around a run is unknown.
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

// asText returns the readings in which a run is part of r's literal. A lone
// backtick opens a pair, closes one, or is a stray. Neither the end of one of
// the script's literals nor the start of the next can pass for a stray, which is
// what keeps one literal from swallowing another.
func (s *search) asText(r reading, ticks run, code string) []reading {
	is := shapeOf(s.source, ticks, r.start)
	wordy := strings.ContainsFunc(code, func(c rune) bool { return c < 0x80 && isLetter(byte(c)) })
	var all []reading
	add := func(spans, cost int) {
		next := r
		next.marked = r.marked || !ticks.escaped
		next.spans += spans
		next.prose = next.spans > 0 && (r.prose || r.spans == 0 && !is.opensCode)
		next.cost += cost
		// A code span in prose is short.
		if spans <= 0 || !next.prose || s.closesInParagraph(ticks.end) {
			all = append(all, next)
		}
	}

	pairing := 0
	switch {
	case ticks.escaped:
		add(0, 0)
		pairing = costStray
	case ticks.count > 1:
		empty := ticks.count == 2 && is.opensCode
		fence := ticks.count > 2 && r.spans == 0 && !is.endsCall && startsWithAny(s.source[ticks.end:], "\r\n")
		switch {
		case s.opensTwice(ticks, is):
		case empty || code == "" && !is.endsCall:
			add(0, 0)
		case fence:
			add(0, margin) // it may as well be a shorter fence, and the literal's end
		}
	case is.quoted && code == "":
		add(0, 0)
	case r.spans == 0 && code == "" && !is.endsValue && !is.opensCode:
		add(0, costStray)
	}
	if ticks.count > 1 {
		return all
	}

	switch {
	case is.endsCall, r.spans > 0 && (ticks.substitution < r.start || r.spans == 4 || !is.opensCode):
	case !is.opensCode && (is.spaced || is.glued && (is.endsValue || startsWithAny(s.source[ticks.end:], space))):
	case !is.opensCode && startsWithAny(s.source[ticks.end:], "\r\n"):
	case !is.opensCode && is.glued:
		add(+1, pairing+costStray)
	case code != "" && code != "," && r.marked:
		add(+1, pairing+costCodeInSpan)
	default:
		add(+1, pairing)
	}

	switch {
	case r.spans == 0, is.opensSpan, is.opensValue && !s.openedNearby(ticks.start):
	case wordy && startsWithAny(strings.TrimLeft(code, space), ",)]}") && ticks.bracket < r.start && !r.prose,
		wordy && startsWithAny(strings.TrimLeft(code, ";"+space), ")]}") && ticks.bracket < r.start && beyondProse(code):
		// The code continues inside a bracket that the script opened, not one that
		// the text opened.
	case wordy && r.prose && beyondProse(code):
		r.contested = ticks.end - 1
		add(-1, pairing)
	default:
		add(-1, pairing)
	}
	return all
}

// beyondProse reports whether code is more than what prose has between two
// spans, such as ", default: ".
func beyondProse(code string) bool {
	return strings.ContainsAny(code, `({=;"'`) || hasPrefix(strings.TrimLeft(code, ","+space), "new", "old", "content", "replace")
}

// opensTwice reports whether a run starts a literal, and with it the first span
// or fence of that literal's text.
func (s *search) opensTwice(ticks run, is shape) bool {
	if ticks.count > 3 {
		return is.opensValue || endsWithAny(strings.TrimRight(tail(s.source[:ticks.start]), space), "([,=")
	}
	span, rest, _ := strings.Cut(s.source[ticks.end:], "`")
	return ticks.count == 2 && is.opensCode && !is.endsValue && !hasPrefix(span, " ") && !hasPrefix(rest, "`")
}

func (s *search) closesInParagraph(at int) bool {
	span, _, _ := strings.Cut(s.source[at:], "`")
	return strings.Count(span, "\n") < 2
}

func (s *search) openedNearby(at int) bool {
	before := s.source[:at]
	return !strings.ContainsAny(before[strings.LastIndexByte(before, '`')+1:], "\n;")
}
