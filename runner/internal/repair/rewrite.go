package repair

import (
	"cmp"
	"strings"
)

type kind int

const (
	plain        kind = iota
	mark              // a backtick or ${ that is text, with the backslashes before it
	substitution      // one that the script means
	backslashes       // before anything else
)

// A piece is a part of a broken literal.
type piece struct {
	kind   kind
	at     int
	text   string
	quoted bool // it is inside quotes or backticks that opened on its line
	nested bool // it is inside a literal of the source code that the text holds
}

// A content is a broken literal, being taken apart.
type content struct {
	literal
	scope
	source string
	lex    *lexer
	bound  map[string]binding // see boundIn; nil until needed

	unpaired  bool // it has an odd number of backticks
	foreign   int  // the offset of the first ${…} that is text, though no backslash escapes it
	tentative int  // the offset of a substitution that holds only if none is foreign
}

// rewrite returns the text of a broken literal as JavaScript needs it, and the
// offset of the first ${…} that it took for text, or 0.
func rewrite(source string, l literal, s scope) (string, int, error) {
	text := source[l.start:l.end]
	if swallowsDeclaration(text, l.end, s.names) {
		return "", 0, ambiguous(source, l.start, "where it ends")
	}
	c := content{literal: l, scope: s, source: source, lex: newLexer(text), unpaired: strings.Count(text, "`")%2 == 1}
	pieces, err := c.split()
	if err != nil {
		return "", 0, err
	}
	if c.foreign > 0 && c.tentative > 0 {
		return "", 0, c.doubtSubstitution(c.tentative)
	}
	cooked, err := c.cooked(pieces)
	if err != nil {
		return "", 0, err
	}

	var out strings.Builder
	for _, p := range pieces {
		switch {
		case p.kind == mark:
			// One backslash escapes the mark, and two escape it twice.
			bare := strings.TrimLeft(p.text, `\`)
			out.WriteString(c.escape(strings.Repeat(`\`, max(len(p.text)-len(bare)-1, 0)/2) + bare))
		case p.kind == backslashes && !cooked:
			out.WriteString(c.escape(p.text))
		default:
			out.WriteString(p.text)
		}
	}
	return out.String(), c.foreign, nil
}

var (
	escaper    = strings.NewReplacer(`\`, `\\`, "`", "\\`", "${", `\${`)
	rawEscaper = strings.NewReplacer(`\`, `${"\\"}`, "`", "${\"`\"}", "${", `${"$"}{`)
)

func (c *content) escape(text string) string {
	if c.raw {
		return rawEscaper.Replace(text)
	}
	return escaper.Replace(text)
}

// split returns the literal's pieces.
func (c *content) split() ([]piece, error) {
	text := c.source[c.start:c.end]
	var pieces []piece
	var where position
	copied := 0
	for i := 0; i < len(text); {
		p := piece{kind: mark, at: c.start + i, quoted: where.quoted(), nested: where.nested}
		rest := strings.TrimLeft(text[i:], `\`)
		end := len(text) - len(rest)
		switch {
		case hasPrefix(rest, "`"):
			where.backtick(text, i, end)
			end++
		case hasPrefix(rest, "${") && end > i:
			end += len("${")
		case hasPrefix(rest, "${"):
			e := c.expression(p.at)
			switch meaning := c.read(e, where); {
			case meaning == asText:
				c.foreign, end = cmp.Or(c.foreign, p.at), end+len("${")
			case meaning == unclear || !e.valid:
				return nil, c.doubtSubstitution(p.at)
			case meaning == likelyValue:
				c.tentative = p.at
				fallthrough
			default:
				p.kind, end = substitution, i+len(e.text)
			}
		case end > i:
			p.kind = backslashes
		default:
			where.character(text, i)
			i++
			continue
		}
		p.text = text[i:end]
		pieces = append(pieces, piece{text: text[copied:i]}, p)
		i, copied = end, end
	}
	return append(pieces, piece{text: text[copied:]}), nil
}

// A position tracks the quotes, spans and fences that are open in a text.
type position struct {
	quote  byte
	span   bool
	fresh  bool // the span opened on this line
	nested bool // the span is a literal in source code
	fence  int  // its length
	runEnd int  // of the latest backticks
}

func (p *position) quoted() bool { return p.quote != 0 || p.span && p.fresh }

func (p *position) character(text string, i int) {
	switch b := text[i]; {
	case b == '\n':
		p.quote, p.fresh = 0, false
		// An unpaired backtick affects only its own paragraph.
		p.span = p.span && (p.nested || !hasPrefix(text[i+1:], "\n", "\r\n"))
	case strings.HasSuffix(text[:i], `\`):
	case b == p.quote:
		p.quote = 0
	case p.quote == 0 && (b == '"' || b == '\'' && (i == 0 || !isLetter(text[i-1]))):
		p.quote = b
	}
}

// backtick notes the one at text[at], whose backslashes start at text[start].
func (p *position) backtick(text string, start, at int) {
	if at < p.runEnd {
		return
	}
	p.runEnd = len(text) - len(strings.TrimLeft(text[at:], "\\`"))
	switch n := strings.Count(text[at:p.runEnd], "`"); {
	case n > 2 && p.fence == 0:
		p.fence = n
	case n > 2 && n >= p.fence && wordLength(head(text[p.runEnd:])) == 0:
		p.fence = 0
	case n == 1:
		p.span, p.fresh = !p.span, true
		p.nested = p.span && start == at && hasSuffix(text[:start], "= ", "(", "return ")
	}
}

// evidence is what a literal's backslashes show about the way it was written.
// An offset is that of one example, or 0.
type evidence struct {
	verbatim bool // a backslash is no use as an escape (\d), or is the text's own ("\n")
	escaping bool // a backtick or ${ is escaped
	doubled  int  // \\
	bare     int  // \n and the like, in the open
	unicode  int  // \u2014, in the open
	either   int  // "\$" or "\u2014", which source code and escaped prose both have
	broken   bool // the literal holds something that a parser rejects
}

// cooked reports whether the backslashes of a literal are JavaScript's escapes,
// rather than part of the text.
func (c *content) cooked(pieces []piece) (bool, error) {
	text := c.source[c.start:c.end]
	multiline := strings.Contains(text, "\n")
	var e evidence
	for _, p := range pieces {
		switch p.kind {
		case mark:
			if p.nested && p.text[0] == '\\' {
				return false, ambiguous(c.source, p.at, "whether the backslash in "+p.text+" is text or an escape")
			}
			e.escaping = e.escaping || p.text[0] == '\\'
			e.broken = e.broken || p.text == "`" || p.text == "\\\\`" || foreignSubstitution.MatchString(head(c.source[p.at:]))
		case backslashes:
			c.weigh(&e, p, multiline)
		case plain, substitution:
		}
	}

	doubt := 0
	switch {
	case !e.broken:
		return false, ErrNoRepair
	case c.raw:
		return false, nil
	case e.unicode > 0 && e.verbatim:
		doubt = e.unicode
	case e.bare > 0 && e.verbatim != multiline:
		doubt = e.bare
	case e.bare > 0 && !multiline:
		return true, nil // \n is the only way that it has to break a line
	case !e.verbatim && !e.escaping:
		doubt = cmp.Or(e.doubled, e.either)
	case e.verbatim && e.escaping:
		doubt = e.doubled
	}
	if doubt > 0 {
		return false, ambiguous(c.source, doubt, "whether its backslashes are text or escapes")
	}
	return !e.verbatim, nil
}

// weigh adds a piece of backslashes to the evidence.
func (c *content) weigh(e *evidence, p piece, multiline bool) {
	if len(p.text) > 1 {
		e.doubled = p.at
	}
	if len(p.text)%2 == 0 {
		// As an escape, this would leave '\' in source code.
		e.verbatim = e.verbatim || hasPrefix(c.source[p.at-1:], `'\\'`, `"\\"`)
		return
	}
	escape := c.source[p.at+len(p.text)-1 : c.end]
	before := tail(c.source[c.start:p.at])
	word := before[strings.LastIndexAny(before, space)+1:]
	inPath := strings.Contains(word, `:\`) && wordLength(head(escape[1:])) > 1
	inPattern := multiline && strings.Contains(word, "/") && strings.Contains(head(escape), "/")
	invalid := invalidEscape(escape)
	e.broken = e.broken || invalid
	dollar, codePoint := hasPrefix(escape, `\$`), !invalid && hasPrefix(escape, `\u`)
	if codePoint && !p.quoted {
		e.unicode = p.at
	}
	switch {
	case (dollar || codePoint) && (p.quoted || inPattern):
		e.either = p.at
	case dollar: // people escape a $ whether or not a brace follows
	case invalid || p.quoted || inPath || inPattern || !startsWithAny(escape[1:], `nrtbfv0xu'"`):
		e.verbatim = true
	default:
		e.bare = p.at
	}
}
