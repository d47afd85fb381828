package plain_test

import (
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/berth/berth/internal/plain"
	"github.com/berth/berth/internal/proptest"
)

func TestText(t *testing.T) {
	long := strings.Repeat("x", 3000)
	tests := []struct{ name, in, want string }{
		{"plain", "é\t😀\n", "é\t😀\n"},
		{"colour", "\x1b[1;31mred\x1b[0m", "red"},
		{"cursor", "\x1b[?25l\x1b[2Ka\x1b(B\x1bc", "a"},
		{"title", "\x1b]0;title\aa", "a"},
		{"link", "\x1b]8;;http://a\x1b\\text\x1b]8;;\x1b\\", "text"},
		{"title without an end", "\x1b]a\nb", "a\nb"},
		{"endless title", "\x1b]" + long, long},
		{"broken sequence", "\x1b[1\né", "\né"},
		{"cut sequence", "a\x1b[3", "a"},
		{"CRLF", "a\r\nb\r\r\n", "a\nb\n"},
		{"progress bar", "go\n10%\r50%\r\x1b[K100%\r", "go\n100%"},
		{"backspace", "aé\bb\n\bc", "ab\nc"},
		{"backspace first", "\ba", "a"},
		{"NUL", "a\x00b", "a␀b"},
		{"controls", "a\a\x7f\u009bb", "ab"},
		{"reordering", "a\u202eb\u2066c", "abc"},
		{"invalid UTF-8", "a\xffb", "a\ufffdb"},
		{"cut character", "a\xe2\x82", "a\ufffd"},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			if got := plain.Text(tt.in); got != tt.want {
				t.Errorf("got %q, want %q", got, tt.want)
			}
		})
	}
}

func TestLine(t *testing.T) {
	for in, want := range map[string]string{"": "", "a  b": "a  b", "\na\r\n\t\x1b[1mb\n": "a b"} {
		if got := plain.Line(in); got != want {
			t.Errorf("Line(%q) = %q, want %q", in, got, want)
		}
	}
}

func stream(pieces []string) string {
	var s plain.Stream
	var out strings.Builder
	for _, p := range pieces {
		out.WriteString(s.Write([]byte(p)))
	}
	return out.String() + s.Flush()
}

func TestStream(t *testing.T) {
	tests := []struct {
		pieces []string
		want   string
	}{
		{[]string{"\xf0\x9f", "\x98", "\x80"}, "😀"},
		{[]string{"a\x1b", "[3", "1mb"}, "ab"},
		{[]string{"a\r", "\nb"}, "a\nb"},
		{[]string{"10%", "\r20%\r30%"}, "10%\n30%"},
		{[]string{"a\n", "\rb"}, "a\nb"},
	}
	for _, tt := range tests {
		if got := stream(tt.pieces); got != tt.want {
			t.Errorf("%q: got %q, want %q", tt.pieces, got, tt.want)
		}
	}
}

// noise draws terminal output, made of fragments and the extra ones given.
func noise(t *rapid.T, extra ...string) string {
	fragments := append([]string{"a", "m", "1", "[", "]", "\\", "\n", "\t", "\x1b", "\x1b[", "\x1b]", "\a", "\x00", "é", "😀", "\u009b", "\u202e", "\xff", "\xc2", "\x9b"}, extra...)
	return strings.Join(rapid.SliceOf(rapid.SampledFrom(fragments)).Draw(t, "fragments"), "")
}

func split(t *rapid.T, s string) []string {
	var pieces []string
	for piece := range slices.Chunk([]byte(s), rapid.IntRange(1, 5).Draw(t, "size")) {
		pieces = append(pieces, string(piece))
	}
	return pieces
}

func TestOutputIsSafe(t *testing.T) {
	steers := func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' || r == '\u202e' }
	proptest.Check(t, func(t *rapid.T) {
		in := noise(t, "\r", "\b")
		for _, out := range []string{plain.Text(in), stream(split(t, in))} {
			if !utf8.ValidString(out) || strings.ContainsFunc(out, steers) || plain.Text(out) != out {
				t.Fatalf("%q became %q", in, out)
			}
		}
	})
}

func TestPiecesDoNotMatterWithoutRedrawing(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		in := noise(t)
		if got, want := stream(split(t, in)), plain.Text(in); got != want {
			t.Fatalf("%q: got %q, want %q", in, got, want)
		}
	})
}

func TestHeadAndTailAreTheLongestThatFit(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		s, n := rapid.String().Draw(t, "s"), rapid.IntRange(-1, 20).Draw(t, "n")
		head, tail := []rune(s), []rune(s)
		for len(string(head)) > max(n, 0) {
			head = head[:len(head)-1]
		}
		for len(string(tail)) > max(n, 0) {
			tail = tail[1:]
		}
		if plain.Head(s, n) != string(head) || plain.Tail(s, n) != string(tail) {
			t.Fatalf("got %q and %q, want %q and %q", plain.Head(s, n), plain.Tail(s, n), string(head), string(tail))
		}
	})
}
