// Package terms turns code and prose into the terms that keyword search matches.
//
// An identifier gives its parts and itself, so retryCount, retry_count and
// "counting retries" all meet. Case, Unicode composition and English endings
// make no difference. Scripts written without spaces give their characters and
// each pair of neighbours.
package terms

import (
	"iter"
	"slices"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// maxTerm is the length in bytes beyond which a word is taken for data.
const maxTerm = 128

// All yields the terms of text, with repeats. Each is valid until the next.
func All(text string) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		s := scanner{yield: yield}
		s.scan(norm.NFKC.String(text))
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

type scanner struct {
	yield   func([]byte) bool
	stopped bool
	word    []byte // the identifier so far, folded and without underscores
	part    int    // where its last part begins
	parts   int    // how many parts it has given
	term    []byte
}

func (s *scanner) scan(text string) {
	var last class
	var lastRune rune
	for i, r := range text {
		c := classify(r)
		switch c {
		case separator:
			s.endWord()
		case joiner:
			s.endPart()
		case unspaced:
			s.endWord()
			s.emit(utf8.AppendRune(s.word, r))
			if last == unspaced {
				s.emit(utf8.AppendRune(utf8.AppendRune(s.word, lastRune), r))
			}
		default:
			if beginsPart(last, c, text[i:]) {
				s.endPart()
			}
			s.word = utf8.AppendRune(s.word, unicode.ToLower(unicode.ToUpper(r)))
		}
		if s.stopped {
			return
		}
		last, lastRune = c, r
	}
	s.endWord()
}

// beginsPart reports whether the first character of rest, which is of class c
// and follows one of class last, begins a part of an identifier.
func beginsPart(last, c class, rest string) bool {
	if c != upper || last != upper {
		return c == upper || (c == digit) != (last == digit)
	}
	// HTTPServer parts before its S, but URLs is one word.
	_, size := utf8.DecodeRuneInString(rest)
	next, nextSize := utf8.DecodeRuneInString(rest[size:])
	after, _ := utf8.DecodeRuneInString(rest[size+nextSize:])
	return unicode.IsLower(next) && (next != 's' || unicode.IsLower(after))
}

func (s *scanner) endPart() {
	if len(s.word) > s.part {
		s.emit(s.word[s.part:])
		s.part = len(s.word)
		s.parts++
	}
}

func (s *scanner) endWord() {
	if s.endPart(); s.parts > 1 {
		s.emit(s.word)
	}
	s.word, s.part, s.parts = s.word[:0], 0, 0
}

func (s *scanner) emit(word []byte) {
	if !s.stopped && len(word) <= maxTerm {
		s.term = stem(append(s.term[:0], word...))
		s.stopped = !s.yield(s.term)
	}
}

// fillers holds the terms that shape an English question but say nothing of its subject.
var fillers = distinct(`
	a an and are as at be been by can could did do does for from has have how i if in into is it its
	of on or our should so than that the their then there these this those to was we were what when
	where whether which who why will with would you`)

// Query returns the distinct terms of a query in order, without the fillers
// unless there is nothing else.
func Query(text string) []string {
	all := distinct(text)
	telling := slices.DeleteFunc(slices.Clone(all), func(term string) bool { return slices.Contains(fillers, term) })
	if len(telling) == 0 {
		return all
	}
	return telling
}

func distinct(text string) []string {
	var list []string
	for term := range All(text) {
		if !slices.Contains(list, string(term)) {
			list = append(list, string(term))
		}
	}
	return list
}
