package main

import (
	"maps"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
)

// flagsFirst reorders a command line as commands, flags, then arguments. The
// library stops reading flags at the first argument, and would take a flag that
// follows the prompt for more prompt. After "--", everything is an argument.
func flagsFirst(app *cli.App, args []string) []string {
	valued := valuedFlags(app.Commands)
	line, commands := []string{args[0]}, app.Commands
	var flags, operands []string
	for rest := args[1:]; len(rest) > 0; rest = rest[1:] {
		arg := rest[0]
		name, _, hasValue := strings.Cut(strings.TrimLeft(arg, "-"), "=")
		command := slices.IndexFunc(commands, func(c *cli.Command) bool { return c.HasName(arg) })
		switch {
		case arg == "--":
			return slices.Concat(line, flags, []string{"--"}, operands, rest[1:])
		case command >= 0 && len(operands) == 0:
			line, commands = append(line, arg), commands[command].Subcommands
		case !strings.HasPrefix(arg, "-") || name == "" || strings.ContainsAny(name, " \n"):
			operands = append(operands, arg) // a prompt may be a Markdown list
		case hasValue || !valued[name]:
			flags = append(flags, arg)
		case len(rest) == 1:
			return slices.Concat(line, flags, rest) // the library says what is missing
		default:
			flags, rest = append(flags, arg, rest[1]), rest[1:]
		}
	}
	if len(operands) > 0 {
		flags = append(flags, "--")
	}
	return slices.Concat(line, flags, operands)
}

// valuedFlags returns the names of the flags that take a value.
func valuedFlags(commands []*cli.Command) map[string]bool {
	valued := map[string]bool{}
	for _, c := range commands {
		maps.Copy(valued, valuedFlags(c.Subcommands))
		for _, flag := range c.Flags {
			if _, isBool := flag.(*cli.BoolFlag); !isBool {
				for _, name := range flag.Names() {
					valued[name] = true
				}
			}
		}
	}
	return valued
}
