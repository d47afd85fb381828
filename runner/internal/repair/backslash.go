package repair

import (
	"cmp"
	"strings"
)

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
