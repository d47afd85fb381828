package patch

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

const maxLabel = 80 // characters

// summary returns a line for each file. There is at least one.
func (p *plan) summary() []string {
	moved := map[string]bool{}
	for _, f := range p.order {
		moved[f.Origin] = true
	}
	var lines []string
	for _, f := range p.order {
		name := display(f.Path)
		var line string
		switch {
		case !f.After.Exists && (!f.Before.Exists || moved[f.Path]):
			continue
		case !f.After.Exists:
			line = "Deleted " + name
		case f.Origin != "" && f.Origin != f.Path:
			line = "Moved " + display(f.Origin) + " to " + name
		case f.copyOf != "":
			line = "Copied " + display(f.copyOf) + " to " + name
		case f.replaced, !f.Before.Exists, f.Before.Mode.IsDir():
			line = "Added " + name
		case f.Before == f.After:
			continue
		default:
			line = "Updated " + name
		}
		if f.replaced && f.Before.Exists && f.After.Exists {
			line += " (replaced the existing file)"
		}
		lines = append(lines, line)
	}
	if len(lines) == 0 {
		return []string{"Nothing changed: the patch leaves every file as it is"}
	}
	return lines
}

// label returns one short line that tells a pending patch from others.
func (p *plan) label() string {
	var names []string
	for _, f := range p.order {
		if f.Before != f.After {
			names = append(names, display(f.Path))
		}
	}
	switch len(names) {
	case 0:
		return "patch that changes nothing"
	case 1:
		return fmt.Sprintf("patch to %.*s", maxLabel, names[0])
	default:
		return fmt.Sprintf("patch to %.*s and %d more", maxLabel, names[0], len(names)-1)
	}
}

// display quotes a name that would not stay one line of text.
func display(name string) string {
	if !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return strconv.Quote(name)
	}
	return name
}
