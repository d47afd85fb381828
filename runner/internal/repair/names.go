package repair

import "strings"

// builtin holds the globals that a substitution may start with.
var builtin = set("Array Boolean Date JSON Math Number Object String encodeURIComponent")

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

// boundIn returns the words that text, as source code, seems to declare.
func boundIn(text string) map[string]bool {
	bound := map[string]bool{}
	eachWord(text, func(before, word, after string) {
		before, after = strings.TrimRight(before, blank), strings.TrimLeft(after, blank)
		listed := endsWithAny(before, "(,{[") && !strings.HasSuffix(before, "${") && startsWithAny(after, ",):}]")
		if listed || hasPrefix(after, "=", ":=") || hasSuffix(before, "const", "let", "var") ||
			hasSuffix(before, "for") && hasPrefix(after, "in ") {
			bound[word] = true
		}
	})
	return bound
}

// rootOf returns the variable that the substitution at the start of s reads first.
func rootOf(s string) (root string, global bool) {
	s, _, _ = strings.Cut(s[len("${"):min(len(s), 4*glance)], "}")
	eachWord(s, func(before, word, _ string) {
		switch {
		case root != "" || endsWithAny(before, `."'`) || startsWithAny(word, "0123456789"):
		case builtin[word]:
			global = true
		case !keywords[word] || word == "type":
			root = word
		}
	})
	return root, global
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
