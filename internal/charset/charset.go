// Package charset tells text from binary data, and decodes the encodings that
// people save source files in.
package charset

import (
	"bytes"
	"encoding/binary"
	"io"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
)

// An Encoding is a way to store text as bytes.
type Encoding int

// The encodings that are recognised.
const (
	UTF8        Encoding = iota
	MostlyUTF8           // UTF-8 with stray bytes, which are read as Windows-1252
	UTF16LE              // with or without a byte order mark
	UTF16BE              // Open requests already have this error too.
	Windows1252          // covers the printable characters of Latin-1
)

// HeadSize is how much of a file [Sniff] needs.
const HeadSize = 8 << 10

func (e Encoding) String() string {
	switch e {
	case MostlyUTF8:
		return "UTF-8 with invalid bytes"
	case UTF16LE:
		return "UTF-16LE"
	case UTF16BE:
		return "UTF-16BE"
	case Windows1252:
		return "Latin-1 (Windows-1252)"
	default:
		return "UTF-8"
	}
}

// Decode returns data as valid UTF-8, or false if it is binary. UTF-8 comes
// back byte for byte, with its byte order mark; that of UTF-16 is dropped.
func Decode(data []byte) (text string, enc Encoding, ok bool) {
	enc, ok = detect(data)
	if !ok {
		return "", UTF8, false
	}
	if enc == UTF8 {
		return string(data), enc, true
	}
	var b strings.Builder
	b.Grow(len(data))
	if enc != MostlyUTF8 {
		_, err := io.Copy(&b, enc.NewReader(bytes.NewReader(data)))
		return b.String(), enc, err == nil
	}
	for len(data) > 0 {
		r, size := utf8.DecodeRune(data)
		if r == utf8.RuneError && size == 1 {
			r = charmap.Windows1252.DecodeByte(data[0])
		}
		b.WriteRune(r)
		data = data[size:]
	}
	return b.String(), enc, true
}

// Sniff judges a file by its first [HeadSize] bytes, or by all of it if it is
// shorter. It returns false for binary data.
func Sniff(head []byte) (enc Encoding, ok bool) {
	if len(head) < HeadSize {
		return detect(head)
	}
	head = head[:HeadSize]
	if enc, ok := detectUTF16(head); ok {
		return enc, true
	}
	for i := len(head) - 1; i > len(head)-utf8.UTFMax; i-- {
		if !utf8.FullRune(head[i:]) {
			return detect(head[:i]) // the cut split a character
		}
	}
	return detect(head)
}

// NewReader converts r from e to UTF-8. [UTF8] and [MostlyUTF8] pass unchanged.
func (e Encoding) NewReader(r io.Reader) io.Reader {
	switch e {
	case UTF16LE:
		return unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewDecoder().Reader(r)
	case UTF16BE:
		return unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewDecoder().Reader(r)
	case Windows1252:
		return charmap.Windows1252.NewDecoder().Reader(r)
	default:
		return r
	}
}

func detect(data []byte) (Encoding, bool) {
	hasNUL := bytes.IndexByte(data, 0) >= 0
	if !hasNUL && utf8.Valid(data) {
		return UTF8, true
	}
	if enc, ok := detectUTF16(data); ok || hasNUL {
		return enc, ok
	}
	var wide, stray, controls int
	for rest := data; len(rest) > 0; {
		r, size := utf8.DecodeRune(rest)
		switch {
		case size > 1:
			wide++
		case r == utf8.RuneError:
			stray++
		case isOddControl(r):
			controls++
		}
		rest = rest[size:]
	}
	switch {
	case controls*32 > len(data): // random bytes have about one in ten
		return UTF8, false
	case wide >= stray:
		return MostlyUTF8, true
	default:
		return Windows1252, true
	}
}

func detectUTF16(data []byte) (Encoding, bool) {
	switch {
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}):
		return UTF16LE, !hasNULUnit(data)
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}):
		return UTF16BE, !hasNULUnit(data)
	case len(data)%2 != 0 || bytes.IndexByte(data, 0) < 0:
		return UTF8, false
	case looksUTF16(data, binary.LittleEndian):
		return UTF16LE, true
	case looksUTF16(data, binary.BigEndian):
		return UTF16BE, true
	}
	return UTF8, false
}

func hasNULUnit(data []byte) bool {
	for ; len(data) >= 2; data = data[2:] {
		if data[0]|data[1] == 0 {
			return true
		}
	}
	return false
}

// looksUTF16 recognises UTF-16 that has no byte order mark: it has some ASCII
// and no odd control character, and is mostly in alphabets from Latin to Arabic.
func looksUTF16(data []byte, order binary.ByteOrder) bool {
	const alphabetsEnd = 0x700
	var ascii, alphabetic, others int
	for ; len(data) >= 2; data = data[2:] {
		switch r := rune(order.Uint16(data)); {
		case isOddControl(r):
			return false
		case r < utf8.RuneSelf:
			ascii++
		case r < alphabetsEnd:
			alphabetic++
		case !utf16.IsSurrogate(r):
			others++
		}
	}
	return ascii > 0 && ascii+alphabetic > others
}

// isOddControl reports whether r is a control character that text, even a
// terminal's log, has no use for.
func isOddControl(r rune) bool {
	const endOfFile, escape = 0x1a, 0x1b
	return r < '\a' || r > '\r' && r < ' ' && r != endOfFile && r != escape
}
