package catalog

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/berth/berth/internal/size"
)

// maxGrowth bounds what repeating the arguments may add to a prompt.
const maxGrowth = 4 * size.MiB

var (
	// A placeholder's match takes in all that could continue it, so that $10
	// and $ARGUMENTS_FILE can be left alone.
	placeholder = regexp.MustCompile(`\$(?:@|\d+|ARGUMENTS\w*)`)

	// Quotes group only around whole words, so an apostrophe in prose is a letter.
	argument = regexp.MustCompile(`(?s)"(.*?)"(?:\s|$)|'(.*?)'(?:\s|$)|“(.*?)”(?:\s|$)|(\S+)`)

	// topDirectories are paths that look like commands.
	topDirectories = strings.Fields("artifacts bin boot dev etc home lib media mnt opt proc root run sbin srv state sys tmp usr var workspace")
)

// A Command is a template for a prompt.
type Command struct {
	Entry
	ArgumentHint string `json:"argument_hint"`
	Skill        bool   `json:"skill"` // it comes from a SKILL.md

	template, footer string
}

func newCommands(docs []*document) []Command {
	var commands []Command
	for _, r := range groupByName(docs) {
		command := Command{Entry: r.entry(), ArgumentHint: r[0].argumentHint, Skill: r[0].kind == skillFile, template: r[0].body}
		if command.Skill {
			command.footer = skillFooter(r[0])
		}
		commands = append(commands, command)
	}
	return commands
}

// Expand turns "/name arguments" into the command's prompt, and returns other
// text unchanged, such as a prompt that starts with a path. An unknown name is
// an error that lists the commands.
func (c *Catalog) Expand(text string) (string, error) {
	name, ok := strings.CutPrefix(strings.TrimSpace(text), "/")
	if !ok {
		return text, nil
	}
	var args string
	if i := strings.IndexFunc(name, unicode.IsSpace); i >= 0 {
		name, args = name[:i], strings.TrimSpace(name[i:])
	}
	var known []string
	for _, command := range c.commands {
		if fold(command.Name) == fold(name) {
			return command.expand(args)
		}
		known = append(known, "/"+command.Name)
	}
	if !validName.MatchString(name) || strings.Contains(name, ".") || slices.Contains(topDirectories, name) {
		return text, nil
	}
	return "", fmt.Errorf("there is no command /%s; the commands are %s", shorten(name, maxName), strings.Join(known, ", "))
}

// expand substitutes in one pass, so that nothing in args is ever a placeholder.
func (c Command) expand(args string) (string, error) {
	values := map[string]string{"$ARGUMENTS": args, "$@": args}
	words := argument.FindAllStringSubmatch(args, 9)
	for i := range 9 {
		var word string
		if i < len(words) {
			word = strings.Join(words[i][1:], "") // only one group has matched
		}
		values[fmt.Sprint("$", i+1)] = word
	}

	used, budget := false, len(args)+maxGrowth
	prompt := placeholder.ReplaceAllStringFunc(c.template, func(match string) string {
		value, ok := values[match]
		if !ok {
			return match
		}
		used, budget = true, budget-len(value)
		if budget < 0 {
			return ""
		}
		return value
	})
	switch {
	case budget < 0:
		return "", fmt.Errorf("/%s repeats its arguments to more than %s", c.Name, size.Format(maxGrowth))
	case strings.TrimSpace(prompt) == "":
		return "", fmt.Errorf("/%s needs arguments", c.Name)
	case !used && args != "":
		prompt += "\n\n" + args
	}
	return prompt + c.footer, nil
}
