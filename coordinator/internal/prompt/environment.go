package prompt

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/berth/berth/internal/plain"
)

// These bound what a sandbox can put in the prompt as a fact about itself.
const (
	maxFacts      = 100
	maxFactLength = 1000
	maxBranch     = 100
)

var versionNumber = regexp.MustCompile(`\d+(\.\d+)+|"\d+"`)

// An Environment is what a probe has found out about a sandbox: the values that
// it printed after each word. The zero value says nothing.
type Environment map[string][]string

// ParseEnvironment reads lines that each have a word and a value.
func ParseEnvironment(output string) Environment {
	// What comes before this line, or without it, is the output of a shell that
	// has its own things to say.
	_, output, _ = strings.Cut("\n"+output, "\nprobe started\n")
	env := Environment{}
	lines := strings.SplitN(output, "\n", maxFacts+1)
	for _, line := range lines[:min(len(lines), maxFacts)] {
		word, value, _ := strings.Cut(plain.Line(plain.Head(line, maxFactLength)), " ")
		if value != "" {
			env[word] = append(env[word], value)
		}
	}
	return env
}

// Get returns the values of a word, separated by commas.
func (e Environment) Get(word string) string { return strings.Join(e[word], ", ") }

// Programs lists the programs that are there, with the versions that are known.
func (e Environment) Programs() string {
	programs := slices.Clone(e["program"])
	for _, answer := range e["version"] {
		name, text, _ := strings.Cut(answer, " ")
		if i := slices.Index(programs, name); i >= 0 {
			programs[i] = strings.TrimSpace(name + " " + strings.Trim(versionNumber.FindString(text), `"`))
		}
	}
	return cmp.Or(strings.Join(programs, ", "), "none of the usual")
}

// Git describes the repository's branch and state, or returns "" if the probe didn't.
func (e Environment) Git() string {
	branch := e.Get("branch")
	switch {
	case e.Get("git") != "":
		return "Git doesn't work in this workspace"
	case branch == "":
		return ""
	case branch == "(detached)":
		branch = "a detached HEAD"
	default:
		branch = fmt.Sprintf("branch %q", plain.Head(branch, maxBranch))
	}
	changed, untracked := e.Get("changed"), e.Get("untracked")
	if changed == "0" && untracked == "0" {
		return "on " + branch + ", clean"
	}
	return fmt.Sprintf("on %s, with %.9s changed and %.9s untracked", branch, changed, untracked)
}
