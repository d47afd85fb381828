package main

import (
	"errors"
	"fmt"
	"os"
	"text/tabwriter"
	"time"

	"github.com/charmbracelet/x/ansi"
	"github.com/docker/go-units"
	"github.com/urfave/cli/v2"

	"github.com/berth/berth/cmd/coordinator/internal/view"
	"github.com/berth/berth/coordinator/local"
	"github.com/berth/berth/internal/plain"
)

const titleWidth = 50

type sessionsFlags struct {
	dataDir local.DataDir
	json    bool
}

func sessionsCommand() *cli.Command {
	var f sessionsFlags
	flags := func() []cli.Flag {
		return []cli.Flag{dataDirFlag(&f.dataDir), boolFlag("", "json", "print one JSON object a line", &f.json)}
	}
	return &cli.Command{
		Name:   "sessions",
		Usage:  "list, show and remove stored sessions",
		Flags:  flags(),
		Action: f.list,
		Subcommands: []*cli.Command{
			{Name: "list", Aliases: []string{"ls"}, Usage: "list sessions, the last used first", Flags: flags(), Action: f.list},
			{Name: "show", Usage: "show what happened in a session", ArgsUsage: "ID", Flags: flags(), Action: f.show},
			{
				Name: "rm", Aliases: []string{"remove"}, Usage: "remove sessions, but not their workspaces", ArgsUsage: "ID...",
				Flags: []cli.Flag{dataDirFlag(&f.dataDir)}, Action: f.remove,
			},
		},
	}
}

// list prints the sessions that can be read, and then complains of the rest.
func (f *sessionsFlags) list(c *cli.Context) error {
	if c.Args().Present() {
		return showHelp(c)
	}
	sessions, err := f.dataDir.Sessions()
	if f.json {
		enc := newEncoder(os.Stdout)
		for _, info := range sessions {
			err = errors.Join(err, enc.Encode(info))
		}
		return err
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "ID\tSTATUS\tLAST USED\tDIRECTORY\tTASK")
	for _, info := range sessions {
		fmt.Fprintf(table, "%s\t%s\t%s ago\t%s\t%s\n", info.ID, plain.Line(info.Status),
			units.HumanDuration(time.Since(info.Updated)), plain.Line(info.Dir), ansi.Truncate(plain.Line(info.Title), titleWidth, "…"))
	}
	return errors.Join(err, table.Flush())
}

func (f *sessionsFlags) show(c *cli.Context) error {
	if c.NArg() != 1 {
		return errors.New("show takes one session's id")
	}
	var out renderer = newJSONLines(os.Stdout)
	if !f.json {
		out = view.New(view.Options{Out: os.Stdout, Progress: os.Stdout})
	}
	_, err := render(f.dataDir.Events(c.Context, c.Args().First()), out)
	return err
}

func (f *sessionsFlags) remove(c *cli.Context) error {
	if !c.Args().Present() {
		return errors.New("rm takes the ids of the sessions to remove")
	}
	var errs []error
	for _, session := range c.Args().Slice() {
		errs = append(errs, f.dataDir.Remove(c.Context, session))
	}
	return errors.Join(errs...)
}
