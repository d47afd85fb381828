package repair

import (
	"cmp"
	"fmt"
	"strings"
)

// An intent is what a ${…} in a broken literal was meant as.
type intent int

const (
	unclear intent = iota
	asText
	asValue
	likelyValue // a value, unless another ${…} of the literal is text
)

// An expression is a ${…} in a broken literal.
type expression struct {
	at     int
	valid  bool   // it is JavaScript
	text   string // all of it, if so
	root   string // the first variable that it reads, other than these:
	helper string // the first helper that it uses
}

// expression describes the ${…} at an offset.
func (c *content) expression(at int) expression {
	e := expression{at: at}
	c.lex.onName = func(word string, _ int, _ string) {
		switch n, known := c.names[word]; {
		case n.declared, known && hasPrefix(c.source[at+len("${"):], word+"}"), !c.helpers[word] && !builtin[word]:
			e.root = cmp.Or(e.root, word)
		case c.helpers[word]:
			e.helper = cmp.Or(e.helper, word)
		}
	}
	end, valid := c.lex.substitution(at - c.start)
	if !valid {
		return expression{at: at, root: firstWord(c.source[at:c.end])}
	}
	e.valid, e.text = true, c.source[at:c.start+end]
	return e
}

// read decides whether an expression is the script's own.
func (c *content) read(e expression, where position) intent {
	enclosed := where.span || where.fence > 0 || c.unpaired
	if n, known := c.names[e.root]; known {
		return c.readVariable(e, n, enclosed)
	}
	code := strings.TrimSuffix(strings.TrimPrefix(e.text, "${"), "}")
	switch {
	case c.lex.fuel <= 0:
		return unclear
	case !e.valid && (e.root == "await" || c.helpers[e.root] || builtin[e.root]) && !foreignSubstitution.MatchString(head(c.source[e.at:])):
		return unclear // it may be the script's own, mistyped
	case !e.valid, wordLength(code) == len(code): // ${HOME}, ${1}, ${python}
		return asText
	case e.root != "":
		// The name may be a helper of the host's, of which repair knows nothing.
		awaits, calls := strings.Contains(code, "await "), strings.Contains(code, "(")
		if (awaits && !where.span || calls && !enclosed) && c.binding(e.root) != bound {
			return unclear
		}
		return asText
	case where.span && (e.helper == "" || c.binding(e.helper) == bound):
		return asText
	case enclosed, startsWithAny(code, digits), e.helper != "" && c.binding(e.helper) == bound: // a shell has ${1+"$@"}
		return unclear
	}
	return likelyValue
}

// readVariable is read for an expression whose root the script mentions. It is
// enclosed if it stands between the text's own backticks.
func (c *content) readVariable(e expression, n name, enclosed bool) intent {
	assigned := strings.HasSuffix(c.source[:c.start], " "+e.root+" = `")
	needed := n.mentions == 1 // the script has no other use for it
	switch {
	case assigned && n.declared, n.first > e.at && enclosed, c.binding(e.root) == bound && enclosed && !needed:
		return asText
	case c.binding(e.root) != free, n.first > e.at, enclosed && !needed:
		return unclear
	case !needed, enclosed && !n.declared:
		return likelyValue
	}
	return asValue
}

func (c *content) binding(word string) binding {
	if c.bound == nil {
		c.bound = boundIn(c.source[c.start:c.end])
	}
	return c.bound[word]
}

func (c *content) doubtSubstitution(at int) error {
	return ambiguous(c.source, at, fmt.Sprintf("whether ${%s…} is text or a substitution", firstWord(c.source[at:c.end])))
}

// firstWord returns the word that the ${…} at the start of s opens with, if any.
func firstWord(s string) string {
	s = strings.TrimLeft(head(s[len("${"):]), blank)
	return s[:wordLength(s)]
}
