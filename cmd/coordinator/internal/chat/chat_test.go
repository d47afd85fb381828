package chat

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/berth/berth/internal/expect"
	"github.com/berth/berth/internal/proptest"
)

// typeIn returns the editor's text, with a bar for the cursor.
func typeIn(pieces ...string) (text string, err error) {
	var (
		d decoder
		e editor
	)
	for _, piece := range pieces {
		for _, k := range d.write([]byte(piece)) {
			if pressErr := e.press(k); pressErr != nil {
				err = pressErr
			}
		}
	}
	return e.before + "|" + e.after, err
}

func TestEditing(t *testing.T) {
	tests := []struct{ name, keys, want string }{
		{"arrows", "ac\x1b[Db\x1bOC", "abc|"},
		{"ends", "b\x01a\x05c\x1b[H", "|abc"},
		{"whole characters", "日e\u0301👩‍👩‍👧\x7f\x02\x1b[3~", "日|"},
		{"words", "one two  three\x1bb\x17", "one |three"},
		{"word right", "one two\x01\x1bf\x1b[1;5C", "one two|"},
		{"lines", "a\x1b\rbcd\x02\x15\x0b", "a\n|"},
		{"nothing to delete", "\x7f\x17\x1b[3~\x02\x06", "|"},
		{"unknown keys", "a\x1b[15;2~\x00b", "ab|"},
		{"paste", "\x1b[200~a\r\nb\r\x03\x1b[31mc\x1b[201~d", "a\nb\ncd|"},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			if got, err := typeIn(tt.keys); got != tt.want || err != nil {
				t.Errorf("got %q, %v, want %q", got, err, tt.want)
			}
		})
	}
}

func TestHugePasteIsRefusedWhole(t *testing.T) {
	if got, err := typeIn("a\x1b[200~", strings.Repeat("x", 2*maxInput), "\x1b[201~b"); got != "ab|" || err == nil {
		t.Errorf("got %d bytes and %v, want the paste refused", len(got), err)
	}
}

func TestKeysSurviveAnySplit(t *testing.T) {
	keys := []string{"a", " ", "日", "👧", "\x1b[D", "\x1b[1;5C", "\x7f", "\x17", "\x1b\r", "\x1b[200~x\r\né\x1b[201~"}
	proptest.Check(t, func(t *rapid.T) {
		input := strings.Join(rapid.SliceOf(rapid.SampledFrom(keys)).Draw(t, "keys"), "")
		cut := rapid.IntRange(0, len(input)).Draw(t, "cut")
		want, _ := typeIn(input)
		if got, _ := typeIn(input[:cut], input[cut:]); got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}

func TestCompletion(t *testing.T) {
	m := newMenu([]Command{{Name: "review"}, {Name: "revert"}, {Name: "help"}})
	for text, want := range map[string]string{"/r": "/rev", "/revi": "/review ", "/h": "/help ", "/x": "/x", "r": "r", "/": "/"} {
		if got := m.complete(text); got != want {
			t.Errorf("complete(%q) = %q, want %q", text, got, want)
		}
	}
}

func TestHistoryFile(t *testing.T) {
	var huge strings.Builder
	for i := range 2000 {
		huge.WriteString(`"` + strings.Repeat("x", 1000) + strconv.Itoa(i) + "\"\n")
	}
	tests := []struct{ name, content, newest string }{
		{"damaged, with CRLF", "\"one\"\r\nnonsense\n", "one"},
		{"too large", huge.String(), strings.Repeat("x", 1000) + "1999"},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "history")
			must(t, os.WriteFile(path, []byte(tt.content), 0o644))
			first, second := history{path: path}, history{path: path}
			must(t, first.add("two\nlines"))
			must(t, first.add("two\nlines"))
			must(t, second.load())
			var got []string
			for _, by := range []int{1, 1, -1, -1, -1} {
				text, _ := second.step(by, "draft")
				got = append(got, text)
			}
			if want := []string{"two\nlines", tt.newest, "two\nlines", "draft", ""}; !slices.Equal(got, want) {
				t.Errorf("got %q, want %q", got, want)
			}
			info, err := os.Stat(path)
			must(t, err)
			if info.Mode().Perm() != 0o600 || info.Size() > maxHistoryFile {
				t.Errorf("the file has mode %v and %d bytes", info.Mode(), info.Size())
			}
		})
	}
}

var must = expect.NoError
