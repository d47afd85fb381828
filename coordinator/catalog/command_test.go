package catalog

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/berth/berth/internal/proptest"
)

func withTemplate(template string) *Catalog {
	return &Catalog{commands: []Command{{Entry: Entry{Name: "do"}, template: template}}}
}

func TestExpand(t *testing.T) {
	for _, tt := range []struct{ template, text, want string }{
		{"<$1|$2|$3>", "/do a  b", "<a|b|>"},
		{"$9 $1", "/DO 1 2 3 4 5 6 7 8 9 10", "9 1"},
		{"<$ARGUMENTS|$@>", `/do "a b" c`, `<"a b" c|"a b" c>`},
		{"<$1|$2|$3|$4>", `/do "a b" 'c "d"' "" “e f”`, `<a b|c "d"||e f>`},
		{"<$1|$2|$3>", "/do don't touch Bob's", "<don't|touch|Bob's>"},
		{"<$1|$2>", "/do 'it's here' x", "<it's here|x>"},
		{"<$1|$2>", `/do "open C:\dir`, `<"open|C:\dir>`},
		{"<$1|$2|$@>", "/do $2 $ARGUMENTS$@", "<$2|$ARGUMENTS$@|$2 $ARGUMENTS$@>"},
		{"$$1", "/do 1", "$1"},
		{"Go.", "/do\r\nline $1\nline two", "Go.\n\nline $1\nline two"},
		{"Go.", " /do ", "Go."},
		{"$100 $0 $ARGUMENTS_FILE $HOME", "/do x", "$100 $0 $ARGUMENTS_FILE $HOME\n\nx"},
		{"!`id` $(id) @/etc/passwd $1", "/do `id`", "!`id` $(id) @/etc/passwd `id`"},
		{"/do $1", "/do again", "/do again"},
	} {
		if got, err := withTemplate(tt.template).Expand(tt.text); got != tt.want || err != nil {
			t.Errorf("%q with %q gave %q, %v; want %q", tt.template, tt.text, got, err, tt.want)
		}
	}
}

func TestExpandLeavesOtherTextAlone(t *testing.T) {
	for _, text := range []string{"", " run /do $1\n", "/", "/ 2", "/etc/hosts is wrong", "/do/x", "/tmp is full", "/README.md", "// why?", "/* c */"} {
		if got, err := withTemplate("x").Expand(text); got != text || err != nil {
			t.Errorf("%q gave %q, %v", text, got, err)
		}
	}
}

func TestExpandErrors(t *testing.T) {
	for _, tt := range []struct{ template, text, want string }{
		{"x", "/od it", "there is no command /od; the commands are /do"},
		{"$1", "/do", "/do needs arguments"},
		{strings.Repeat("$@", 10_000), "/do " + strings.Repeat("x", 1000), "repeats its arguments"},
	} {
		if _, err := withTemplate(tt.template).Expand(tt.text); err == nil || !strings.Contains(err.Error(), tt.want) {
			t.Errorf("got %v, want %q", err, tt.want)
		}
	}
}

// The template and the result are built side by side, from arguments that are
// full of placeholders.
func TestExpandSubstitutesOnce(t *testing.T) {
	word := rapid.StringMatching(`(\$[1-9@]|\$ARGUMENTS|\$\{1\}|[aé\\]|n't){1,3}`)
	proptest.Check(t, func(t *rapid.T) {
		var values, typed []string
		for _, words := range rapid.SliceOfN(rapid.SliceOfN(word, 0, 3), 0, 11).Draw(t, "arguments") {
			value, quote := strings.Join(words, " "), ""
			if len(words) != 1 {
				quote = rapid.SampledFrom([]string{`"`, `'`}).Draw(t, "quote")
			}
			values, typed = append(values, value), append(typed, quote+value+quote)
		}
		args := strings.Join(typed, " ")
		values = append(values, make([]string, 9)...)

		template, want := "Do", "Do"
		slots := rapid.SliceOfN(rapid.IntRange(1, 11), 0, 6).Draw(t, "slots")
		for _, slot := range slots {
			name, value := map[int]string{10: "$@", 11: "$ARGUMENTS"}[slot], args
			if name == "" {
				name, value = fmt.Sprint("$", slot), values[slot-1]
			}
			text := rapid.StringMatching(`[ \n.$][ a$]{0,3}`).Draw(t, "text")
			template, want = template+name+text, want+value+text
		}
		if len(slots) == 0 && args != "" {
			want += "\n\n" + args
		}
		if got, err := withTemplate(template).Expand("/do " + args); got != want || err != nil {
			t.Fatalf("%q with %q gave %q, %v; want %q", template, args, got, err, want)
		}
	})
}
