package chat

import (
	_ "embed"
	"fmt"
	"slices"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"github.com/berth/berth/internal/plain"
)

//go:embed keys.txt
var keysHelp string

// A Command is a slash command, as /help and completion show it.
type Command struct {
	Name        string // without the slash
	Hint        string // its arguments
	Description string
}

// builtins are the chat's own commands, which no other can shadow.
var builtins = []Command{
	{Name: "help", Description: "Show this"},
	{Name: "continue", Description: "Go on with a task that failed or was cancelled"},
	{Name: "exit", Description: "Leave"},
}

// A menu is all the commands of a chat.
type menu []Command

func newMenu(commands []Command) menu {
	m := slices.Clone(builtins)
	for _, c := range commands {
		c = Command{plain.Line(c.Name), plain.Line(c.Hint), plain.Line(c.Description)}
		if !slices.ContainsFunc(builtins, func(b Command) bool { return b.Name == c.Name }) {
			m = append(m, c)
		}
	}
	return m
}

func (c Command) usage() string { return strings.TrimSpace("/" + c.Name + " " + c.Hint) }

func (m menu) help() string {
	const maxColumn = 32
	column := 0
	for _, c := range m {
		column = max(column, min(ansi.StringWidth(c.usage()), maxColumn))
	}
	var b strings.Builder
	for _, c := range m {
		gap := strings.Repeat(" ", max(column-ansi.StringWidth(c.usage()), 0))
		fmt.Fprintf(&b, "%s%s  %s\n", c.usage(), gap, c.Description)
	}
	return b.String() + "\n" + keysHelp
}

// matching returns the commands that text is the start of.
func (m menu) matching(text string) menu {
	name, ok := strings.CutPrefix(text, "/")
	return slices.DeleteFunc(slices.Clone(m), func(c Command) bool { return !ok || !strings.HasPrefix(c.Name, name) })
}

// complete extends text as far as the commands that it starts agree.
func (m menu) complete(text string) string {
	matches := m.matching(text)
	if len(matches) == 0 {
		return text
	}
	shared := matches[0].Name + " "
	for _, c := range matches[1:] {
		for !strings.HasPrefix(c.Name, shared) {
			shared = shared[:lastCharacter(shared)]
		}
	}
	return "/" + shared
}

// hint describes the commands that text may become.
func (m menu) hint(text string) string {
	matches := m.matching(strings.TrimSuffix(text, " "))
	if len(matches) == 1 {
		return matches[0].usage() + " · " + matches[0].Description
	}
	var names []string
	for _, c := range matches {
		names = append(names, "/"+c.Name)
	}
	return strings.Join(names, " ")
}
