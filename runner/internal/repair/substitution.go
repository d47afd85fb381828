package repair

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"unicode"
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
	case c.lex.budget <= 0:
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

// builtin holds the globals and constants that a substitution may use.
var builtin = set("Array BigInt Boolean Date Error Infinity Intl JSON Map Math NaN Number Object Promise Reflect RegExp Set " +
	"String Symbol TextDecoder TextEncoder URL URLSearchParams Uint8Array atob btoa crypto decodeURI decodeURIComponent " +
	"encodeURI encodeURIComponent false globalThis isFinite isNaN null parseFloat parseInt performance structuredClone true undefined")

// parameters finds the lists in which source code declares names.
var parameters = regexp.MustCompile(strings.Join([]string{
	`\(([^()]*)\) *(?::[\w <>|[\]]*)?=>`,
	`\b(?:function|func|fn|catch)\b[ *]*\w* *\(([^()]*)\)[\w :<>|[\]*-]*\{`,
	`\bdef \w+\(([^()]*)\) *(?::|->)`,
	`\b(?:const|let|var) *[{[]([\w\s,:.]*)[}\]] *(?:=|of )`,
}, "|"))

// A scope holds the names that a script's substitutions can mean.
type scope struct {
	names   map[string]name
	helpers map[string]bool
}

// A name is a variable that the script's code mentions.
type name struct {
	first    int  // the offset of its first mention
	declared bool // which follows const, let or var
	mentions int
}

// namesIn returns the variables of a script, apart from its broken literals.
func namesIn(source string, literals []literal) map[string]name {
	names := map[string]name{}
	lex := newLexer(source)
	lex.onName = func(word string, offset int, previous string) {
		n, seen := names[word]
		if !seen {
			n = name{first: offset, declared: isDeclarer(previous)}
		}
		n.mentions++
		names[word] = n
	}
	c, _ := lex.code(cursor{previous: ";"})
	for _, l := range literals {
		if !l.broken {
			lex.literal(l.start, l.raw)
		}
		c, _ = lex.code(afterLiteral(l.end+1, c.open))
	}
	return names
}

func isDeclarer(word string) bool { return word == "const" || word == "let" || word == "var" }

// eachWord calls f with each word of text, and a little of what surrounds it.
func eachWord(text string, f func(before, word, after string)) {
	for i := 0; i < len(text); i++ {
		if n := wordLength(text[i:]); n > 0 {
			f(tail(text[:i]), text[i:i+n], head(text[i+n:]))
			i += n
		}
	}
}

// A binding is how surely a text declares a word.
type binding int

const (
	free   binding = iota
	listed         // in brackets, where it may as well be an argument
	bound
)

// boundIn returns the words that text, as source code, seems to declare.
func boundIn(text string) map[string]binding {
	words := map[string]binding{}
	eachWord(text, func(before, word, after string) {
		before, after = strings.TrimRight(before, blank), strings.TrimLeft(after, blank)
		previous := before[len(strings.TrimRightFunc(before, unicode.IsLetter)):]
		switch {
		case hasPrefix(after, "=", ":=") && !hasPrefix(after, "=="), isDeclarer(previous), previous == "for" && hasPrefix(after, "in "):
			words[word] = bound
		case endsWithAny(before, "(,{[") && !strings.HasSuffix(before, "${") && startsWithAny(after, ",):}]"):
			words[word] = max(words[word], listed)
		}
	})
	for _, match := range parameters.FindAllStringSubmatch(text, -1) {
		eachWord(strings.Join(match[1:], ""), func(before, word, _ string) {
			before = strings.TrimRight(before, space+".*")
			if before == "" || endsWithAny(before, ",{[") {
				words[word] = bound
			}
		})
	}
	return words
}

// swallowsDeclaration reports whether text, which ends at an offset, sets a
// variable to a literal, and the script goes on to use that variable.
func swallowsDeclaration(text string, end int, names map[string]name) (found bool) {
	eachWord(text, func(before, word, after string) {
		if line, _, _ := strings.Cut(after, "\n"); strings.Contains(line, "`") && hasSuffix(before, "const ", "let ", "var ") {
			found = found || names[word].first > end && !names[word].declared
		}
	})
	return found
}
