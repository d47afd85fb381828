package repair

import (
	"regexp"
	"strings"
	"unicode"
)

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
			if before = strings.TrimRight(before, space+".*"); before == "" || endsWithAny(before, ",{[") {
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
