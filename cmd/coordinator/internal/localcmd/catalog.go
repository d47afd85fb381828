package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/charmbracelet/x/ansi"
	"github.com/urfave/cli/v2"

	"github.com/berth/berth/coordinator/catalog"
	"github.com/berth/berth/coordinator/local"
	"github.com/berth/berth/internal/plain"
)

const descriptionWidth = 60

func pluginFlag() cli.Flag {
	return listFlag("", "plugin", "add the commands, agents and skills in `DIR`")
}

// loadCatalog finds the commands, agents and skills for a session.
func loadCatalog(c *cli.Context, session *local.Session) (*catalog.Catalog, error) {
	return catalog.Load(c.Context, catalog.Config{
		Executor:  session,
		Workspace: session.Dir(),
		Home:      os.Getenv("HOME"),
		ConfigDir: userConfigDir(),
		Plugins:   c.StringSlice("plugin"),
		Warn:      func(text string) { fmt.Fprintln(os.Stderr, "coordinator: warning:", text) },
	})
}

func commandsCommand() *cli.Command {
	return listing[catalog.Command]{
		entries: (*catalog.Catalog).Commands,
		heading: "COMMAND",
		row: func(c catalog.Command) ([]string, catalog.Entry) {
			return []string{strings.TrimSpace("/" + c.Name + " " + c.ArgumentHint)}, c.Entry
		},
	}.command("commands", "list the slash commands and skills, and where each comes from")
}

func agentsCommand() *cli.Command {
	return listing[catalog.Agent]{
		entries: (*catalog.Catalog).AgentEntries,
		heading: "AGENT\tTOOLS",
		row: func(a catalog.Agent) ([]string, catalog.Entry) {
			tools := "all"
			if a.Tools != nil {
				tools = ansi.Truncate(cmp.Or(strings.Join(a.Tools, ","), "none"), descriptionWidth, "…")
			}
			return []string{a.Name, tools}, a.Entry
		},
	}.command("agents", "list the agents that a task can delegate to, and where each comes from")
}

// A listing is a command that prints one kind of a catalog's entries.
type listing[E any] struct {
	entries func(*catalog.Catalog) []E
	heading string // of the cells that row gives
	row     func(E) ([]string, catalog.Entry)

	session sessionFlags
	json    bool
}

func (l listing[E]) command(name, usage string) *cli.Command {
	return &cli.Command{
		Name:   name,
		Usage:  usage,
		Flags:  append(l.session.list(), pluginFlag(), boolFlag("", "json", "print one JSON object a line", &l.json)),
		Before: readUserConfig,
		Action: l.run,
	}
}

func (l *listing[E]) run(c *cli.Context) error {
	if c.Args().Present() {
		return usageError(c, fmt.Errorf("%s takes no arguments", c.Command.Name), false)
	}
	found, err := l.load(c)
	if err != nil {
		return err
	}
	if !l.json {
		return l.printTable(l.entries(found))
	}
	enc := newEncoder(os.Stdout)
	for _, entry := range l.entries(found) {
		if err := enc.Encode(entry); err != nil {
			return err
		}
	}
	return nil
}

// load reads the catalog in a session, which it removes unless it was resumed.
func (l *listing[E]) load(c *cli.Context) (*catalog.Catalog, error) {
	session, err := l.session.open(c)
	if err != nil {
		return nil, err
	}
	found, err := loadCatalog(c, session)
	return found, errors.Join(err, l.session.drop(c, session))
}

// printTable gives each entry a row, and one more for each file that it shadows.
func (l *listing[E]) printTable(entries []E) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, l.heading+"\tSOURCE\tFILE\tDESCRIPTION")
	for _, e := range entries {
		cells, entry := l.row(e)
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", strings.Join(cells, "\t"), entry.Source, plain.Line(entry.Path),
			ansi.Truncate(entry.Description, descriptionWidth, "…"))
		for _, lost := range entry.Shadows {
			fmt.Fprintf(table, "  shadows%s%s\t%s\t\n", strings.Repeat("\t", len(cells)), lost.Source, plain.Line(lost.Path))
		}
	}
	return table.Flush()
}
