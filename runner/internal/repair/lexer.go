package repair

import (
	"regexp"
	"strings"
)

const (
	blank  = " \t"
	space  = " \t\r\n"
	digits = "0123456789"

	// maxNesting bounds open brackets, and literals within literals.
	maxNesting = 64
	// maxPasses is how many times over a lexer may read its source.
	maxPasses = 48
)

var (
	keywords = set("abstract as async await break case catch class const continue declare default delete do else enum " +
		"extends finally for function get if implements in instanceof interface keyof let new of private protected public " +
		"readonly return satisfies set static switch throw try type typeof var void while yield")
	startsStatement = set("const export for if let return var while")
	// beforeLiteral holds the tokens that a literal follows in code that people write.
	beforeLiteral = set("( [ = ? + || && ?? => ${ return throw case await yield of in")

	// foreignSubstitution is ${…} as only a shell, a workflow or prose has it.
	foreignSubstitution = regexp.MustCompile(`^\$\{([#!{@*}]|\.\.\.|…|\w+(:|#|%[%./*]|//|/[^}/]*/|\^|,,?\}|\[[@*]\]))`)
	numericEscape       = regexp.MustCompile(`^\\(x[[:xdigit:]]{2}|u[[:xdigit:]]{4}|u\{[[:xdigit:]]{1,6}\}|0(\D|$))`)
)

func set(words string) map[string]bool {
	all := map[string]bool{}
	for word := range strings.FieldsSeq(words) {
		all[word] = true
	}
	return all
}

// A lexer reads parts of a script, and reports whether they can be code. Once its
// work budget is spent, it rejects everything.
type lexer struct {
	source string
	budget int
	depth  int
	onName func(name string, offset int, previous string) // called for each variable, if set
}

func newLexer(source string) *lexer {
	return &lexer{source: source, budget: maxPasses * (len(source) + 1024)}
}

// A cursor is a place in code.
type cursor struct {
	at       int
	open     string // brackets, with ? for a conditional and $ for a substitution
	previous string // the last token
	operand  bool   // which ended a value
	tagged   bool   // the literal at the cursor has a tag
}

func afterLiteral(at int, open string) cursor {
	return cursor{at: at, open: open, previous: "`", operand: true}
}

func (c *cursor) within(brackets string) bool {
	return endsWithAny(c.open, brackets)
}

// code reads up to the next literal, the end of a substitution, or the end of the script.
func (l *lexer) code(c cursor) (cursor, bool) {
	for l.budget > 0 && len(c.open) <= maxNesting {
		gap := l.gap(c.at)
		newline := strings.Contains(l.source[c.at:c.at+gap], "\n")
		c.at += gap
		l.budget -= gap + 1
		rest := l.source[c.at:]
		switch {
		case rest == "":
			return c, strings.Trim(c.open, "?") == ""
		case rest[0] == '`':
			c.tagged = c.operand && gap == 0 && l.endsInTag(c.at)
			return c, c.tagged || c.expectsLiteral()
		case rest[0] == '}' && c.within("$"):
			return c, true
		case c.previous == "`" && !newline && !c.mayFollowLiteral(rest):
			return c, false
		}
		if !l.token(&c, newline) {
			break
		}
	}
	return c, false
}

// endsInTag reports whether the word before an offset can be a tag. One that
// starts a line is prose.
func (l *lexer) endsInTag(at int) bool {
	before := tail(l.source[:at])
	rest := strings.TrimRightFunc(before, func(c rune) bool { return c < 0x80 && isWord(byte(c)) })
	return rest != before && !strings.HasSuffix(rest, "\n")
}

// gap returns the length of the spaces and comments at an offset.
func (l *lexer) gap(at int) int {
	rest := l.source[at:]
	for {
		rest = strings.TrimLeft(rest, space)
		switch {
		case strings.HasPrefix(rest, "//"):
			_, rest, _ = strings.Cut(rest, "\n")
		case strings.HasPrefix(rest, "/*"):
			_, after, closed := strings.Cut(rest[2:], "*/")
			if !closed {
				l.budget -= len(rest)
				return len(l.source) - at - len(rest)
			}
			rest = after
		default:
			return len(l.source) - at - len(rest)
		}
	}
}

func (c *cursor) expectsLiteral() bool {
	switch c.previous {
	case ",":
		return c.within("([")
	case ":":
		return c.within("{")
	}
	return beforeLiteral[c.previous]
}

func (c *cursor) mayFollowLiteral(rest string) bool {
	switch rest[0] {
	case ':':
		return c.within("?{")
	case '.':
		return wordLength(head(rest[1:])) > 0
	}
	return startsWithAny(rest, ")]},;+?[") || hasPrefix(rest, "==", "!=", "||", "&&", "as ", "in ", "satisfies ")
}

// token moves c past one token, and reports whether that may stand there.
func (l *lexer) token(c *cursor, newline bool) bool {
	rest := l.source[c.at:]
	n, operand, ok := 1, false, true
	// Only in a block does a new statement follow a value.
	crowded := c.operand && (c.within("([") || !newline && c.previous != ")" && c.previous != "}")
	switch first := rest[0]; {
	case isWord(first):
		n = wordLength(rest)
		property := c.previous == "."
		operand = property || !keywords[rest[:n]]
		ok = !crowded || !operand && !startsStatement[rest[:n]]
		key := c.within("{") && strings.HasPrefix(rest[n:], ":")
		if l.onName != nil && operand && !property && !key && !startsWithAny(rest, digits) {
			l.onName(rest[:n], c.at, c.previous)
		}
	case first == '"' || first == '\'':
		n, ok = quotedLength(rest)
		operand, ok = true, ok && !crowded
	case first == '/' && !c.operand:
		n, ok = quotedLength(rest)
		n, operand = n+wordLength(rest[n:]), true
	case hasPrefix(rest, "..."):
		n = 3
	case hasPrefix(rest, "=>", "?.", "??", "||", "&&"):
		n = 2
	case startsWithAny(rest, "([{?"):
		c.open += rest[:1]
	case startsWithAny(rest, ")]}"):
		c.open = strings.TrimRight(c.open, "?")
		c.open, ok = strings.CutSuffix(c.open, string("([{"[strings.IndexByte(")]}", first)]))
		operand = true
	default:
		ok = first != '\\' && (first != '#' || wordLength(rest[1:]) > 0)
	}
	c.previous, c.operand = rest[:n], operand
	switch {
	case c.previous == ":" && c.within("?"):
		c.open, c.previous = c.open[:len(c.open)-1], "?"
	case c.previous == "?.":
		c.previous = "."
	}
	c.at += n
	l.budget -= n
	return ok
}

// literal returns the offset of the backtick that ends a correct literal whose
// text starts at an offset. Under a tag, any escape is correct.
func (l *lexer) literal(at int, tagged bool) (int, bool) {
	for ok := true; ok && at < len(l.source) && l.budget > 0; l.budget-- {
		switch rest := l.source[at:]; {
		case rest[0] == '`':
			return at, true
		case rest[0] == '\\':
			at, ok = at+2, tagged || !invalidEscape(rest)
		case strings.HasPrefix(rest, "${"):
			at, ok = l.substitution(at)
		default:
			at++
		}
	}
	return 0, false
}

// substitution returns the end of the ${…} at an offset, if that is JavaScript.
func (l *lexer) substitution(at int) (int, bool) {
	if l.depth == maxNesting || foreignSubstitution.MatchString(head(l.source[at:])) {
		return 0, false
	}
	l.depth++
	defer func() { l.depth-- }()
	c, ok := l.code(cursor{at: at + len("${"), open: "$", previous: "${"})
	for ok && l.source[c.at] == '`' {
		var end int
		end, ok = l.literal(c.at+1, c.tagged)
		if ok {
			c, ok = l.code(afterLiteral(end+1, c.open))
		}
	}
	return c.at + 1, ok
}

// invalidEscape reports whether s starts with an escape that no literal may hold.
func invalidEscape(s string) bool {
	return startsWithAny(s[1:], "xu0123456789") && !numericEscape.MatchString(head(s))
}

// quotedLength measures the string or regular expression that s starts with.
func quotedLength(s string) (n int, closed bool) {
	class := false
	for n = 1; n < len(s) && s[n] != '\n'; n++ {
		switch {
		case s[n] == '\\':
			n++
		case s[0] == '/' && (s[n] == '[' || s[n] == ']'):
			class = s[n] == '['
		case s[n] == s[0] && !class:
			return n + 1, true
		}
	}
	return min(n, len(s)), false
}

func isWord(b byte) bool {
	return b == '_' || b == '$' || b >= 0x80 || '0' <= b && b <= '9' || isLetter(b)
}

func isLetter(b byte) bool { return 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z' }

func wordLength(s string) (n int) {
	for n < len(s) && isWord(s[n]) {
		n++
	}
	return n
}

// maxLookaround bounds how far a rule looks around a place, which keeps repair linear.
const maxLookaround = 48

func head(s string) string { return s[:min(len(s), maxLookaround)] }
func tail(s string) string { return s[max(len(s)-maxLookaround, 0):] }

func hasPrefix(s string, prefixes ...string) bool {
	for _, prefix := range prefixes {
		if strings.HasPrefix(s, prefix) {
			return true
		}
	}
	return false
}

func hasSuffix(s string, suffixes ...string) bool {
	for _, suffix := range suffixes {
		if strings.HasSuffix(s, suffix) {
			return true
		}
	}
	return false
}

func startsWithAny(s, chars string) bool { return s != "" && strings.IndexByte(chars, s[0]) >= 0 }
func endsWithAny(s, chars string) bool   { return s != "" && startsWithAny(s[len(s)-1:], chars) }
