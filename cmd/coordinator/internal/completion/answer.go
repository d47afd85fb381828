package completion

import (
	"fmt"
	"regexp"
	"strings"
	"sync"

	"github.com/berth/berth/internal/helper"
)

// A kind says where the shell gets its candidates.
type kind string

const (
	kindWords kind = "words" // from the answer
	kindFiles kind = "files"
	kindDirs  kind = "dirs"
)

// An Answer says what may stand in the word that is being typed.
type Answer struct {
	kind kind

	// lead is the start of the word that is not being completed, as "--dir=".
	lead       string
	candidates []candidate
}

type candidate struct{ word, description string }

// String returns the answer as the scripts read it. The first line is the kind
// and the second the lead. Each that follows has a word, a tab and a description.
func (a Answer) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%s\n%s\n", a.kind, a.lead)
	for _, c := range a.candidates {
		fmt.Fprintf(&b, "%s\t%s\n", c.word, c.description)
	}
	return b.String()
}

// among answers with those candidates that start with typed.
func among(candidates []candidate, typed string) Answer {
	a := Answer{kind: kindWords}
	for _, c := range candidates {
		if strings.HasPrefix(c.word, typed) {
			a.candidates = append(a.candidates, c)
		}
	}
	return a
}

// choiceList matches the end of a flag's help, as in "log as `FORMAT`: text or json".
var choiceList = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`: ((?:\w+, )*\w+) or (\w+)$`) })

// flagValue completes a flag's value from what the flag's help says of it.
func flagValue(usage, typed string) Answer {
	if m := choiceList().FindStringSubmatch(usage); m != nil {
		return choices(append(strings.Split(m[1], ", "), m[2]), typed)
	}
	_, rest, _ := strings.Cut(usage, "`")
	placeholder, _, _ := strings.Cut(rest, "`")
	return value(placeholder, typed)
}

// value completes what the help calls placeholder.
func value(placeholder, typed string) Answer {
	switch placeholder {
	case "FILE", "PATH":
		return Answer{kind: kindFiles}
	case "DIR":
		return Answer{kind: kindDirs}
	case "NAME=FILE":
		if name, _, ok := strings.Cut(typed, "="); ok && !strings.Contains(name, "\n") {
			return Answer{kind: kindFiles, lead: name + "="}
		}
	case "HELPER":
		names := []string{"webSearch"} // which is a tool of the coordinator, with no declaration here
		for _, decl := range helper.Builtin() {
			names = append(names, decl.Name)
		}
		return choices(names, typed)
	}
	if strings.Contains(placeholder, "|") {
		return choices(strings.Split(placeholder, "|"), typed)
	}
	return among(nil, typed)
}

func choices(words []string, typed string) Answer {
	candidates := make([]candidate, len(words))
	for i, word := range words {
		candidates[i].word = word
	}
	return among(candidates, typed)
}
