package main

import (
	"os"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
)

// flagsFirst reorders a command line as commands, flags, then arguments. The
// library stops reading flags at the first argument, and would take a flag that
// follows the prompt for more prompt. After "--", everything is an argument.
func flagsFirst(app *cli.App, args []string) []string {
	valued := valuedFlags(app)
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
		case len(commands) > 0 && !strings.HasPrefix(arg, "-"):
			return slices.Concat(line, []string{"--"}, rest) // a misspelt command, whose flags are not the fault
		case !strings.HasPrefix(arg, "-") || name == "" || strings.ContainsAny(name, " \n"):
			operands = append(operands, arg) // a prompt may be a Markdown list
		case len(commands) == 0 && slices.Contains(cli.HelpFlag.Names(), name):
			return append(line, arg) // the library would take an argument for a topic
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
func valuedFlags(app *cli.App) map[string]bool {
	valued := map[string]bool{}
	for _, flag := range allFlags(app.Commands) {
		if flag.TakesValue() {
			for _, name := range flag.Names() {
				valued[name] = true
			}
		}
	}
	return valued
}

// unsetEmptyVariables makes an empty variable count as unset. The library would
// take it for the flag's value, over the default and over the next variable.
func unsetEmptyVariables(app *cli.App) {
	for _, flag := range allFlags(app.Commands) {
		for _, name := range flag.GetEnvVars() {
			if os.Getenv(name) == "" {
				_ = os.Unsetenv(name) // it can't fail on Linux
			}
		}
	}
}

// allFlags returns the flags of the commands, and of those under them.
func allFlags(commands []*cli.Command) []cli.DocGenerationFlag {
	var flags []cli.DocGenerationFlag
	for _, c := range commands {
		flags = append(flags, allFlags(c.Subcommands)...)
		for _, flag := range c.Flags {
			flags = append(flags, flag.(cli.DocGenerationFlag))
		}
	}
	return flags
}
