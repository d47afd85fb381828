package chunk

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/berth/berth/internal/proptest"
)

// However a file is damaged, its chunks cover it, and its line endings make no
// difference to them.
func TestDamagedFilesAreCovered(t *testing.T) {
	s := NewSplitter()
	defer s.Close()
	for _, sample := range samples(t) {
		t.Run(sample.path, func(t *testing.T) {
			proptest.Check(t, func(t *rapid.T) {
				text := damage(t, sample.text)
				chunks := s.Split(t.Context(), sample.path, []byte(text))
				if err := verify(text, chunks); err != nil {
					t.Fatal(err)
				}
				crlf := "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n")
				if got := s.Split(t.Context(), sample.path, []byte(crlf)); !slices.Equal(got, chunks) {
					t.Fatalf("with CRLF got %+v, want %+v", got, chunks)
				}
			})
		})
	}
}

// damage deletes, repeats and interrupts parts of text.
func damage(t *rapid.T, text string) string {
	noise := rapid.SampledFrom([]string{"", "\n", "\n\n", "{", "}", "(", `"`, "/*", "# ", "é", "\t", "\n```\n", "\n---\n"})
	words := strings.SplitAfter(strings.ReplaceAll(text, "pad ", "pad_"), " ")
	for range rapid.IntRange(0, 6).Draw(t, "edits") {
		from := rapid.IntRange(0, len(words)).Draw(t, "from")
		to := rapid.IntRange(from, min(from+30, len(words))).Draw(t, "to")
		copies := slices.Repeat(words[from:to], rapid.IntRange(0, 3).Draw(t, "copies"))
		words = slices.Concat(words[:from], copies, []string{noise.Draw(t, "noise")}, words[to:])
	}
	return strings.Join(words, "")
}

func TestInsertedLinesChangeFewChunks(t *testing.T) {
	s := NewSplitter()
	defer s.Close()
	proptest.Check(t, func(t *rapid.T) {
		line := rapid.StringMatching(`[a-z][a-z ]{10,60}`)
		lines := strings.SplitAfter(numbered("# "+line.Draw(t, "line")+"\n", 5000), "\n")
		before := s.Split(t.Context(), "a.txt", []byte(strings.Join(lines, "")))
		added := numbered(line.Draw(t, "added")+" #\n", rapid.IntRange(1, 20).Draw(t, "count"))
		lines = slices.Insert(lines, rapid.IntRange(0, len(lines)).Draw(t, "at"), added)
		after := s.Split(t.Context(), "a.txt", []byte(strings.Join(lines, "")))
		if got := changed(before, after); got == 0 || got > 8 || len(before) < 40 {
			t.Fatalf("%d of %d chunks changed", got, len(before))
		}
	})
}
