package plain_test

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/berth/berth/internal/plain"
)

func FuzzText(f *testing.F) {
	for _, seed := range []string{"\x1b[31mred\x1b[0m", "\x1b]8;;http://a\x07b", "a\r\nb\rc\x00\xff\u009b", "\x1bP\x1b\x1b["} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, input string) {
		text := plain.Text(input)
		if !utf8.ValidString(text) || strings.ContainsAny(text, "\x00\x07\x08\x1b\r\u009b") {
			t.Errorf("%q could steer a terminal as %q", input, text)
		}
		if line := plain.Line(input); strings.Contains(line, "\n") {
			t.Errorf("%q became the lines %q", input, line)
		}
	})
}
