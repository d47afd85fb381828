package coordinator

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/berth/berth/internal/proptest"
)

// quoted draws a JSON string, with each character spelt in either of two ways.
func quoted(t *rapid.T) string {
	var b strings.Builder
	for _, r := range rapid.StringOf(rapid.OneOf(rapid.Rune(), rapid.RuneFrom([]rune("\"\\{}[]:,u\n😀é")))).Draw(t, "text") {
		if rapid.Bool().Draw(t, "escape") {
			for _, unit := range utf16.Encode([]rune{r}) {
				fmt.Fprintf(&b, rapid.SampledFrom([]string{`\u%04x`, `\u%04X`}).Draw(t, "case"), unit)
			}
		} else {
			data, _ := json.Marshal(string(r))
			b.Write(data[1 : len(data)-1])
		}
	}
	return `"` + b.String() + `"`
}

// feed writes object in pieces cut anywhere, and returns the field's text.
func feed(t *rapid.T, object string) string {
	field := newPartialField("script")
	var got strings.Builder
	for object != "" {
		n := rapid.IntRange(1, min(len(object), 20)).Draw(t, "piece")
		got.WriteString(field.Write(object[:n]))
		object = object[n:]
	}
	return got.String()
}

func TestFieldAgreesWithEncodingJSON(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		members := rapid.Permutation([]string{
			`"script" : ` + quoted(t),
			`"scripts":` + quoted(t),
			`"text":{"script":` + quoted(t) + `}`,
			`"list":["script",{"script":"no"},1]`,
			`"name":"script"`,
		}).Draw(t, "order")
		object := "{" + strings.Join(members, ",\n") + "}"
		var want struct{ Script string }
		if err := json.Unmarshal([]byte(object), &want); err != nil {
			t.Fatal(err)
		}
		if got := feed(t, object); got != want.Script {
			t.Fatalf("got %q from %s, want %q", got, object, want.Script)
		}
	})
}

func TestMalformedInputGivesValidText(t *testing.T) {
	tokens := rapid.SampledFrom([]string{`\`, `\u`, `\ud83d`, `"`, "\xff", "\xe2", "\n", "}", "{", "a"})
	proptest.Check(t, func(t *rapid.T) {
		object := `{"script":"` + strings.Join(rapid.SliceOf(tokens).Draw(t, "tokens"), "")
		if got := feed(t, object); !utf8.ValidString(got) {
			t.Fatalf("got %q from %q", got, object)
		}
	})
}

func FuzzPartialField(f *testing.F) {
	f.Add(`{"text":{"script":"no"},"script":"a\n\ud83d\ude00"}`, uint8(3))
	f.Add(`{"script":"\u12`+"\xff}", uint8(1))
	f.Fuzz(func(t *testing.T, object string, step uint8) {
		field := newPartialField("script")
		for piece := range slices.Chunk([]byte(object), int(step)+1) {
			if text := field.Write(string(piece)); !utf8.ValidString(text) {
				t.Fatalf("got %q from %q", text, object)
			}
		}
	})
}
