// Command coordinator runs a coding agent on a directory, inside a sandbox.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/urfave/cli/v2"

	"github.com/berth/berth/cmd/coordinator/internal/completion"
	"github.com/berth/berth/internal/plain"
	"github.com/berth/berth/internal/version"
)

// Exit statuses.
const (
	exitFailed      = 1 // the task or the script failed
	exitUsage       = 2 // bad usage or set-up
	exitInterrupted = 130
)

// An exitError ends the program with a status. Its cause, if any, is printed.
// Any other error is bad usage or set-up.
type exitError struct {
	status int
	cause  error
}

func (e exitError) Error() string { return fmt.Sprintf("exit status %d: %v", e.status, e.cause) }

func main() {
	// A line that is being completed never reaches the library, which would run it.
	if len(os.Args) > 1 && os.Args[1] == completion.Arg {
		fmt.Print(completion.Complete(newApp(), os.Args[2:]))
		return
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	// After the first signal, a second ends the program at once.
	context.AfterFunc(ctx, stop)
	// A reader that goes away, as head does, must give a write error and a clean stop.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	app := newApp()
	unsetEmptyVariables(app)
	err := app.RunContext(ctx, flagsFirst(app, os.Args))
	if err == nil {
		return
	}
	exit, ok := errors.AsType[exitError](err)
	switch {
	case ctx.Err() != nil && (!ok || errors.Is(exit.cause, context.Canceled)):
		exit = exitError{status: exitInterrupted}
	case !ok && errors.Is(err, syscall.EPIPE): // a pager was closed
		exit = exitError{status: exitFailed}
	case !ok:
		exit = exitError{exitUsage, err}
	}
	if exit.cause != nil {
		// Joined errors have a line each.
		for line := range strings.SplitSeq(strings.TrimSpace(plain.Text(exit.cause.Error())), "\n") {
			fmt.Fprintln(os.Stderr, "coordinator:", line)
		}
	}
	os.Exit(exit.status)
}

func newApp() *cli.App {
	app := &cli.App{
		Name:  "coordinator",
		Usage: "run a coding agent on a directory, inside a sandbox",
		Commands: []*cli.Command{
			runCommand(), execCommand(), mcpCommand(), sessionsCommand(), commandsCommand(), agentsCommand(),
			serveCommand(), nodeCommand(), tenantsCommand(), loginCommand(), imageCommand(), cacheCommand(),
			doctorCommand(), completionCommand(),
		},
		Flags: []cli.Flag{&cli.BoolFlag{Name: "version", Usage: "print the version", DisableDefaultText: true}},
		Action: func(c *cli.Context) error {
			if !c.Bool("version") {
				return showHelp(c)
			}
			_, err := fmt.Println(version.Line(c.App.Name))
			return err
		},

		// A value may hold a comma, as in --env LIST=a,b.
		DisableSliceFlagSeparator: true,
		OnUsageError:              usageError,
		ExitErrHandler:            func(*cli.Context, error) {}, // main exits
	}
	configure(app.Commands)
	return app
}

func configure(commands []*cli.Command) {
	for _, c := range commands {
		c.OnUsageError = usageError
		c.HideHelpCommand = true // "help" may be a prompt, or a file
		configure(c.Subcommands)
	}
}

// usageError keeps the library from printing the whole help after an error.
func usageError(c *cli.Context, err error, _ bool) error {
	return fmt.Errorf("%w; see `%s --help`", err, c.Command.HelpName)
}

// showHelp is the action of a command that only holds others.
func showHelp(c *cli.Context) error {
	if c.Args().Present() {
		return usageError(c, fmt.Errorf("there is no command %q", c.Args().First()), false)
	}
	if c.Command.HelpName == c.App.HelpName {
		return cli.ShowAppHelp(c)
	}
	return cli.ShowSubcommandHelp(c)
}
