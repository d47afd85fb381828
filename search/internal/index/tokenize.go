package index

import (
	"bytes"
	"iter"
	"slices"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// maxTerm is the length in bytes beyond which a word is treated as data and
// skipped.
const maxTerm = 128

// allTerms yields the search terms of text, with repeats. Each is valid until the
// next.
//
// An identifier gives its parts and itself, so retryCount, retry_count and
// "counting retries" share terms. Case, Unicode composition and English endings
// make no difference. Writing systems without spaces give each character and each
// pair of adjacent characters.
func allTerms(text string) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		t := tokenizer{yield: yield}
		t.scan(norm.NFKC.String(text))
	}
}

// A class is what a character means for the splitting of words.
type class uint8

const (
	separator class = iota
	joiner          // the underscore
	lower           // or a letter without case
	upper
	digit
	unspaced // of a script that puts no spaces between words
)

var unspacedScripts = []*unicode.RangeTable{
	unicode.Han, unicode.Hiragana, unicode.Katakana, unicode.Hangul,
	unicode.Thai, unicode.Lao, unicode.Khmer, unicode.Myanmar,
}

func classify(r rune) class {
	switch {
	case 'a' <= r && r <= 'z':
		return lower
	case r == '_':
		return joiner
	case unicode.IsUpper(r):
		return upper
	case unicode.IsDigit(r):
		return digit
	case r < utf8.RuneSelf:
		return separator
	case r == 'ー' || unicode.In(r, unspacedScripts...):
		return unspaced
	case unicode.IsLetter(r) || unicode.IsMark(r):
		return lower
	}
	return separator
}

type tokenizer struct {
	yield   func([]byte) bool
	stopped bool
	word    []byte // the identifier so far, folded and without underscores
	part    int    // where its last part begins
	parts   int    // how many parts it has given
	term    []byte
}

func (t *tokenizer) scan(text string) {
	var last class
	var lastRune rune
	for i, r := range text {
		c := classify(r)
		switch c {
		case separator:
			t.endWord()
		case joiner:
			t.endPart()
		case unspaced:
			t.endWord()
			t.emit(utf8.AppendRune(t.word, r))
			if last == unspaced {
				t.emit(utf8.AppendRune(utf8.AppendRune(t.word, lastRune), r))
			}
		default:
			if beginsPart(last, c, text[i:]) {
				t.endPart()
			}
			t.word = utf8.AppendRune(t.word, unicode.ToLower(unicode.ToUpper(r)))
		}
		if t.stopped {
			return
		}
		last, lastRune = c, r
	}
	t.endWord()
}

// beginsPart reports whether the first character of rest, which is of class c
// and follows one of class last, begins a part of an identifier.
func beginsPart(last, c class, rest string) bool {
	if c != upper || last != upper {
		return c == upper || (c == digit) != (last == digit)
	}
	// HTTPServer splits before the S, but URLs is one word.
	_, size := utf8.DecodeRuneInString(rest)
	next, nextSize := utf8.DecodeRuneInString(rest[size:])
	after, _ := utf8.DecodeRuneInString(rest[size+nextSize:])
	return unicode.IsLower(next) && (next != 's' || unicode.IsLower(after))
}

func (t *tokenizer) endPart() {
	if len(t.word) > t.part {
		t.emit(t.word[t.part:])
		t.part = len(t.word)
		t.parts++
	}
}

func (t *tokenizer) endWord() {
	t.endPart()
	if t.parts > 1 {
		t.emit(t.word)
	}
	t.word, t.part, t.parts = t.word[:0], 0, 0
}

func (t *tokenizer) emit(word []byte) {
	if !t.stopped && len(word) <= maxTerm {
		t.term = stem(append(t.term[:0], word...))
		t.stopped = !t.yield(t.term)
	}
}

// stopWords holds the terms of common English words that say nothing about a
// query's subject.
var stopWords = distinct(`
	a an and are as at be been by can could did do does for from has have how i if in into is it its
	of on or our should so than that the their then there these this those to was we were what when
	where whether which who why will with would you`)

// queryTerms returns the distinct terms of a query in order. It leaves out stop
// words, unless there are no other terms.
func queryTerms(text string) []string {
	all := distinct(text)
	significant := slices.DeleteFunc(slices.Clone(all), func(term string) bool { return slices.Contains(stopWords, term) })
	if len(significant) == 0 {
		return all
	}
	return significant
}

func distinct(text string) []string {
	var list []string
	for term := range allTerms(text) {
		if !slices.Contains(list, string(term)) {
			list = append(list, string(term))
		}
	}
	return list
}

// minStem is the least that taking an ending off may leave.
const minStem = 3

// stem reduces a lower-case word, in place, to what its English inflections
// share: schedule, schedules, scheduled, scheduling and scheduler all give
// "schedul". A stem need not be a word.
func stem(w []byte) []byte {
	if len(w) < minStem {
		return w
	}
	if !hasSuffix(w, "ss") && !hasSuffix(w, "us") && !hasSuffix(w, "is") {
		w = cutSuffix(w, "s", minStem)
	}
	whole := len(w)
	if !hasSuffix(w, "eed") {
		w = cutSuffix(cutSuffix(w, "ed", minStem), "ing", minStem)
	}
	w = cutSuffix(w, "er", minStem+1)
	if hasSuffix(w, "tion") || hasSuffix(w, "ssion") {
		w = cutSuffix(w, "ion", minStem+2)
	}
	if len(w) == whole {
		w = cutSuffix(w, "e", minStem)
	}
	switch last := len(w) - 1; {
	case w[last] == 'y' && !bytes.ContainsAny(w[last-1:last], "aeou"):
		w[last] = 'i'
	case last >= minStem && w[last] == w[last-1] && bytes.IndexByte([]byte("bdglmnprt"), w[last]) >= 0:
		w = cutSuffix(w[:last], "ed", minStem) // as in "stopped", and in "embedded", which must match "embed"
	}
	return w
}

func hasSuffix(w []byte, ending string) bool {
	return len(w) >= len(ending) && string(w[len(w)-len(ending):]) == ending
}

// cutSuffix takes ending off w if that leaves at least keep bytes, with a vowel among them.
func cutSuffix(w []byte, ending string, keep int) []byte {
	rest := len(w) - len(ending)
	if rest < keep || !hasSuffix(w, ending) || len(ending) > 1 && !bytes.ContainsAny(w[:rest], "aeiouy") {
		return w
	}
	return w[:rest]
}
