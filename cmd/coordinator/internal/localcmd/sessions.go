package localcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/charmbracelet/x/ansi"
	"github.com/urfave/cli/v2"

	"github.com/berth/berth/cmd/coordinator/internal/flags"
	"github.com/berth/berth/cmd/coordinator/internal/remote"
	"github.com/berth/berth/cmd/coordinator/internal/stdio"
	"github.com/berth/berth/cmd/coordinator/internal/view"
	"github.com/berth/berth/coordinator/client"
	"github.com/berth/berth/coordinator/local"
	"github.com/berth/berth/internal/plain"
)

const titleWidth = 50

type sessionsFlags struct {
	dataDir local.DataDir
	server  string
	json    bool
}

// Sessions returns the command "sessions".
func Sessions() *cli.Command {
	var f sessionsFlags
	common := func() []cli.Flag {
		return []cli.Flag{flags.DataDir(&f.dataDir), flags.Server(&f.server), flags.Bool("", "json", "print one JSON object a line", &f.json)}
	}
	command := &cli.Command{
		Name:   "sessions",
		Usage:  "list, show, remove, fork and hibernate sessions",
		Flags:  common(),
		Before: flags.ReadUserConfig,
		Action: f.list,
		Subcommands: []*cli.Command{
			{Name: "list", Aliases: []string{"ls"}, Usage: "list sessions, the last used first", Flags: common(), Action: f.list},
			{Name: "show", Usage: "show what happened in a session", ArgsUsage: "ID", Flags: common(), Action: f.show},
			{
				Name: "rm", Aliases: []string{"remove"}, Usage: "remove sessions, but no directory that one worked on", ArgsUsage: "ID...",
				Flags: []cli.Flag{flags.DataDir(&f.dataDir), flags.Server(&f.server)}, Action: f.remove,
			},
			{Name: "fork", Usage: "copy a server's idle session, and print the new one's id", ArgsUsage: "ID", Flags: common(), Action: f.fork},
			{Name: "hibernate", Usage: "store a server's idle session, and free its container", ArgsUsage: "ID", Flags: common(), Action: f.hibernate},
		},
	}
	for _, sub := range command.Subcommands {
		sub.Before = flags.ReadUserConfig
	}
	return command
}

// list prints the sessions that can be read, and returns an error for the others.
func (f *sessionsFlags) list(c *cli.Context) error {
	if c.Args().Present() {
		return flags.ShowHelp(c)
	}
	if f.server != "" {
		return f.listOnServer(c)
	}
	sessions, err := f.dataDir.Sessions()
	return errors.Join(err, stdio.PrintList(f.json, "ID\tSTATUS\tLAST USED\tDIRECTORY\tTASK", sessions,
		func(info local.Info) []string {
			return []string{info.ID, info.Status, stdio.Ago(info.Updated), info.Dir, title(info.Title)}
		}))
}

func (f *sessionsFlags) listOnServer(c *cli.Context) error {
	service, err := remote.Dial(c.Context, f.server, flags.APIKeyVariable)
	if err != nil {
		return err
	}
	sessions, err := remote.Sessions(c.Context, service)
	if err != nil {
		return err
	}
	slices.SortStableFunc(sessions, func(a, b client.Session) int { return b.Updated.Compare(a.Updated) })
	return stdio.PrintList(f.json, "ID\tSTATUS\tLAST USED\tMODEL\tTASK", sessions, func(s client.Session) []string {
		status := string(s.State)
		if s.State == client.StateIdle {
			status = cmp.Or(s.LastStatus, status)
		}
		return []string{s.ID, status, stdio.Ago(s.Updated), s.Model, title(s.Title)}
	})
}

func title(text string) string { return ansi.Truncate(plain.Line(text), titleWidth, "…") }

func (f *sessionsFlags) show(c *cli.Context) error {
	if c.NArg() != 1 {
		return errors.New("show takes one session's id")
	}
	events := f.dataDir.Events(c.Context, c.Args().First())
	if f.server != "" {
		service, err := remote.Dial(c.Context, f.server, flags.APIKeyVariable)
		if err != nil {
			return err
		}
		session, err := remote.Find(c.Context, service, c.Args().First())
		if err != nil {
			return err
		}
		events = remote.Events(c.Context, service, session, 0)
	}
	var out renderer = newJSONLines(os.Stdout)
	if !f.json {
		out = view.New(view.Options{Out: os.Stdout, Progress: os.Stdout})
	}
	_, err := render(events, out)
	return err
}

func (f *sessionsFlags) remove(c *cli.Context) error {
	if !c.Args().Present() {
		return errors.New("rm takes the ids of the sessions to remove")
	}
	remove := f.dataDir.Remove
	if f.server != "" {
		service, err := remote.Dial(c.Context, f.server, flags.APIKeyVariable)
		if err != nil {
			return err
		}
		remove = func(ctx context.Context, start string) error {
			session, err := remote.Find(ctx, service, start)
			if err != nil {
				return err
			}
			return service.DeleteSession(ctx, session)
		}
	}
	var errs []error
	for _, session := range c.Args().Slice() {
		errs = append(errs, remove(c.Context, session))
	}
	return errors.Join(errs...)
}

func (f *sessionsFlags) fork(c *cli.Context) error {
	session, err := f.askServer(c, (*client.Client).Fork)
	if err == nil && !f.json {
		_, err = fmt.Println(plain.Line(session.ID))
	}
	return err
}

func (f *sessionsFlags) hibernate(c *cli.Context) error {
	_, err := f.askServer(c, (*client.Client).Hibernate)
	return err
}

// askServer applies method to the session that the argument names. With --json, it prints the answer.
func (f *sessionsFlags) askServer(
	c *cli.Context, method func(*client.Client, context.Context, string) (client.Session, error),
) (session client.Session, err error) {
	if c.NArg() != 1 {
		return session, fmt.Errorf("%s takes one session's id", c.Command.Name)
	} else if f.server == "" {
		return session, fmt.Errorf("%s needs --server: the files of a local session are your own directory",
			c.Command.Name)
	}
	service, err := remote.Dial(c.Context, f.server, flags.APIKeyVariable)
	if err != nil {
		return session, err
	}
	id, err := remote.Find(c.Context, service, c.Args().First())
	if err != nil {
		return session, err
	}
	session, err = method(service, c.Context, id)
	if err == nil && f.json {
		err = stdio.NewEncoder(os.Stdout).Encode(session)
	}
	return session, err
}
