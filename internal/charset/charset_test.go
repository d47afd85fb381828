package charset

import (
	"strings"
	"testing"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/berth/berth/internal/proptest"
)

func encode16(s string, enc Encoding) string {
	var out []byte
	for _, u := range utf16.Encode([]rune(s)) {
		if enc == UTF16BE {
			u = u<<8 | u>>8
		}
		out = append(out, byte(u), byte(u>>8))
	}
	return string(out)
}

func TestDecode(t *testing.T) {
	tests := []struct {
		name, data, want string
		enc              Encoding
	}{
		{"empty", "", "", UTF8},
		{"BOM and CRLF", "\ufeffé\r\n", "\ufeffé\r\n", UTF8},
		{"colour codes", "\x1b[1mx", "\x1b[1mx", UTF8},
		{"Latin-1", "caf\xe9\n", "café\n", Windows1252},
		{"Windows quotes", "\x93a\x94 \x80", "“a” €", Windows1252},
		{"stray byte", "naïve café \xe9", "naïve café é", MostlyUTF8},
		{"LE with BOM", encode16("\ufeff日本😀", UTF16LE), "日本😀", UTF16LE},
		{"BE with BOM", encode16("\ufeff日本😀", UTF16BE), "日本😀", UTF16BE},
		{"LE", encode16("café\r\n", UTF16LE), "café\r\n", UTF16LE},
		{"BE", encode16("café\r\n", UTF16BE), "café\r\n", UTF16BE},
		{"Cyrillic LE", encode16("привет, мир", UTF16LE), "привет, мир", UTF16LE},
		{"UTF-16 cut short", "\xff\xfea\x00b", "a\ufffd", UTF16LE},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			if got, enc, ok := Decode([]byte(tt.data)); !ok || got != tt.want || enc != tt.enc {
				t.Errorf("got %q, %v, %v; want %q, %v", got, enc, ok, tt.want, tt.enc)
			}
		})
	}
}

func TestBinary(t *testing.T) {
	for name, data := range map[string]string{
		"PNG":            "\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR",
		"ELF":            "\x7fELF\x02\x01\x01\x00\x00\x00",
		"zeros":          "\x00\x00\x00\x00",
		"text with NUL":  "abc\x00defg",
		"small integers": "\x01\x00\x02\x00\x03\x00",
		"UTF-32":         "\xff\xfe\x00\x00a\x00\x00\x00",
		"no NUL":         "\x1f\x8b\x08\x01\x02\xfa\x03",
	} {
		if text, enc, ok := Decode([]byte(data)); ok {
			t.Errorf("%s was decoded from %v as %q", name, enc, text)
		}
	}
}

func TestSniffAllowsForASplitCharacter(t *testing.T) {
	for kept := 1; kept < utf8.UTFMax; kept++ {
		data := strings.Repeat("a", HeadSize-kept) + "😀"
		if enc, ok := Sniff([]byte(data)[:HeadSize]); !ok || enc != UTF8 {
			t.Errorf("with %d bytes of it: got %v, %v", kept, enc, ok)
		}
	}
}

func TestTextSurvivesEveryUnicodeEncoding(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		want := rapid.StringOf(rapid.RuneFrom([]rune("\r\n\t 😀"), unicode.L, unicode.P)).Draw(t, "text")
		for _, data := range []string{want, encode16("\ufeff"+want, UTF16LE), encode16("\ufeff"+want, UTF16BE)} {
			if got, _, ok := Decode([]byte(data)); !ok || got != want {
				t.Fatalf("Decode(%q) = %q, %v", data, got, ok)
			}
		}
	})
}

func TestDecodedTextIsValid(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		text, _, _ := Decode(rapid.SliceOf(rapid.Byte()).Draw(t, "data"))
		if !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
			t.Fatalf("got %q", text)
		}
	})
}
