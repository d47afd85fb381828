package completion

import (
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
)

// Complete answers for the last of words, which are those after the program's
// name, up to the cursor.
func Complete(app *cli.App, words []string) Answer {
	help := &cli.Command{Name: "help", Usage: "show the help of a command", Subcommands: app.Commands}
	p := position{command: &cli.Command{Flags: app.Flags, Subcommands: append(slices.Clip(app.Commands), help)}}
	if len(words) == 0 {
		return p.complete("")
	}
	for _, word := range words[:len(words)-1] {
		p.advance(word)
	}
	return p.complete(words[len(words)-1])
}

// A position is where a command line has got to.
type position struct {
	command    *cli.Command
	operands   int
	flagsEnded bool                  // by "--"
	awaiting   cli.DocGenerationFlag // the flag whose value comes next, if any
}

func (p *position) advance(word string) {
	sub := p.command.Command(word)
	switch {
	case p.awaiting != nil:
		p.awaiting = nil
	case p.flagsEnded:
		p.operands++
	case word == "--":
		p.flagsEnded = true
	case len(word) > 1 && word[0] == '-' && !strings.ContainsAny(word, " \n") || strings.HasPrefix(word, "--"):
		p.awaiting = valuedFlag(p.command, word)
	case sub != nil && p.operands == 0:
		p.command = sub
	default:
		p.operands++
	}
}

func (p *position) complete(typed string) Answer {
	switch {
	case p.awaiting != nil:
		return flagValue(p.awaiting.GetUsage(), typed)
	case strings.HasPrefix(typed, "-") && !p.flagsEnded:
		name, text, hasValue := strings.Cut(typed, "=")
		if flag := valuedFlag(p.command, name); hasValue && flag != nil {
			a := flagValue(flag.GetUsage(), text)
			a.lead = name + "=" + a.lead
			return a
		}
		return among(flagCandidates(p.command), typed)
	case len(p.command.Subcommands) > 0 && p.operands == 0:
		var commands []candidate
		for _, c := range p.command.VisibleCommands() {
			commands = append(commands, candidate{c.Name, c.Usage})
		}
		return among(commands, typed)
	}
	return value(p.placeholder(), typed)
}

// placeholder returns what the command's help calls the next operand.
func (p *position) placeholder() string {
	for i, name := range strings.Fields(p.command.ArgsUsage) {
		if name, repeats := strings.CutSuffix(name, "..."); repeats || i == p.operands {
			return strings.Trim(name, "[]")
		}
	}
	return ""
}

// valuedFlag returns the flag that word names, if it takes a value. A flag may
// stand before its command, so those of the commands below count too.
func valuedFlag(c *cli.Command, word string) cli.DocGenerationFlag {
	for _, flag := range c.Flags {
		if f, ok := flag.(cli.DocGenerationFlag); ok && f.TakesValue() && slices.Contains(f.Names(), strings.TrimLeft(word, "-")) {
			return f
		}
	}
	for _, sub := range c.Subcommands {
		if f := valuedFlag(sub, word); f != nil {
			return f
		}
	}
	return nil
}

func flagCandidates(c *cli.Command) []candidate {
	var candidates []candidate
	for _, flag := range c.VisibleFlags() {
		var usage string
		if f, ok := flag.(cli.DocGenerationFlag); ok {
			usage = strings.ReplaceAll(f.GetUsage(), "`", "")
		}
		for _, name := range flag.Names() {
			dashes := "--"
			if len(name) == 1 {
				dashes = "-"
			}
			candidates = append(candidates, candidate{dashes + name, usage})
		}
	}
	return append(candidates, candidate{"--help", "show help"})
}
