package coordinator

import (
	"encoding/json"
	"strings"
	"unicode/utf8"
)

// maxKey bounds what is kept of a key; a longer one is not the wanted one.
const maxKey = 64

// A partialField reads one top-level string field out of a JSON object that is
// still arriving. It is for display: it checks nothing, and makes what it can of malformed input.
type partialField struct {
	name string

	depth    int
	inString bool
	escaped  bool   // the last byte was a backslash that starts an escape
	isValue  bool   // a colon has come since the last top-level comma
	key      []byte // the last top-level key
	held     []byte // the value's bytes that are not yet returned, as in the JSON
}

// newPartialField returns a reader of the field with the given name.
func newPartialField(name string) *partialField { return &partialField{name: name} }

// Write takes the next piece of the object, and returns the text that it adds
// to the field.
func (f *partialField) Write(piece string) string {
	for i := range len(piece) {
		if f.inString {
			f.stringByte(piece[i])
		} else {
			f.structureByte(piece[i])
		}
	}
	n := len(f.held)
	if f.inString {
		n = wholeCharacters(f.held)
	}
	var text string
	_ = json.Unmarshal([]byte(`"`+string(f.held[:n])+`"`), &text) // A malformed piece shows nothing.
	f.held = f.held[n:]
	return text
}

func (f *partialField) structureByte(b byte) {
	switch b {
	case '{', '[':
		f.depth++
	case '}', ']':
		f.depth--
	case ':', ',':
		if f.depth == 1 {
			f.isValue = b == ':'
		}
	case '"':
		f.inString = true
		if f.depth == 1 && !f.isValue {
			f.key = f.key[:0]
		}
	}
}

func (f *partialField) stringByte(b byte) {
	if b == '"' && !f.escaped {
		f.inString = false
		return
	}
	f.escaped = b == '\\' && !f.escaped
	switch {
	case f.depth != 1:
	case !f.isValue && len(f.key) < maxKey:
		f.key = append(f.key, b)
	case f.isValue && string(f.key) == f.name:
		f.held = append(f.held, b)
	}
}

// wholeCharacters returns the length of the part of a JSON string's content that ends
// with a whole character.
func wholeCharacters(p []byte) int {
	const unicodeEscape = len(`\u0000`)
	for i := 0; ; {
		rest, n := p[i:], 0
		switch {
		case len(rest) == 0 || !utf8.FullRune(rest):
			return i
		case rest[0] != '\\':
			_, n = utf8.DecodeRune(rest)
		case len(rest) < 2 || rest[1] != 'u':
			n = 2
		case len(rest) >= 4 && rest[2]|0x20 == 'd' && strings.ContainsRune("89abAB", rune(rest[3])):
			n = 2 * unicodeEscape // a surrogate pair
		default:
			n = unicodeEscape
		}
		if n > len(rest) {
			return i
		}
		i += n
	}
}
