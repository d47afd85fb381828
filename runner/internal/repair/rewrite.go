package repair

import (
	"fmt"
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
	source string
	names  map[string]name
	lex    *lexer
	bound  map[string]bool // see boundIn; nil until needed

	unpaired bool // it has an odd number of backticks
	foreign  bool // a ${…} that no backslash escapes is text
	shaky    int  // the offset of a substitution that holds only if none is foreign
}

// rewrite returns the text of a broken literal as JavaScript needs it.
func rewrite(source string, l literal, names map[string]name) (string, error) {
	text := source[l.start:l.end]
	if swallowsDeclaration(text, l.end, names) {
		return "", ambiguous(source, l.start, "where it ends")
	}
	c := content{literal: l, source: source, names: names, lex: newLexer(text), unpaired: strings.Count(text, "`")%2 == 1}
	pieces, err := c.split()
	if err != nil {
		return "", err
	}
	if c.foreign && c.shaky > 0 {
		return "", c.doubtSubstitution(c.shaky)
	}
	cooked, err := c.cooked(pieces)
	if err != nil {
		return "", err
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
	return out.String(), nil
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
			meant, err := c.substitutes(p.at, where.span || where.fence > 0 || c.unpaired)
			if err != nil {
				return nil, err
			}
			if end += len("${"); meant {
				if end, meant = c.lex.substitution(i); !meant {
					return nil, c.doubtSubstitution(p.at)
				}
				p.kind = substitution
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

// substitutes reports whether the ${ at an offset is the script's own. It is
// enclosed if it stands between the text's own backticks.
func (c *content) substitutes(at int, enclosed bool) (bool, error) {
	root, global := rootOf(c.source[at:c.end])
	n, known := c.names[root]
	if root == "text" && hasPrefix(c.source[at:], "${text.") && !known {
		n, known = name{mentions: 2}, true // every script has it
	}
	assigned := strings.HasSuffix(c.source[:c.start], " "+root+" = `")
	switch {
	case root == "" && global && !enclosed && !c.foreign:
		return false, c.doubtSubstitution(at)
	case root == "" || !known || assigned && n.declared || n.first > at && enclosed:
		c.foreign = true
		return false, nil
	}

	if c.bound == nil {
		c.bound = boundIn(c.source[c.start:c.end])
	}
	needed := n.mentions == 1 // the script has no other use for it
	switch {
	case c.bound[root] && enclosed && !needed:
		c.foreign = true
		return false, nil
	case c.bound[root], n.first > at, enclosed && !needed:
		return false, c.doubtSubstitution(at)
	case !needed || enclosed && !n.declared:
		c.shaky = at
	}
	return true, nil
}

func (c *content) doubtSubstitution(at int) error {
	root, _ := rootOf(c.source[at:c.end])
	return ambiguous(c.source, at, fmt.Sprintf("whether ${%s…} is text or a substitution", root))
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
		// A stray backtick reaches no further than its paragraph.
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
