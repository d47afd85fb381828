package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
	"golang.org/x/term"

	"github.com/berth/berth/cmd/coordinator/internal/view"
	"github.com/berth/berth/coordinator"
)

type runFlags struct {
	session sessionFlags
	model   modelFlags
	agent   coordinator.Options
	json    bool
}

func runCommand() *cli.Command {
	var f runFlags
	return &cli.Command{
		Name:      "run",
		Usage:     "have the agent do a task on a directory",
		ArgsUsage: "[PROMPT]",
		Description: "A PROMPT of - is read from standard input, and so is a missing one in a new session.\n" +
			"With --resume and no PROMPT, the unfinished task goes on.\n" +
			"The model's key is read from OPENAI_API_KEY.",
		Flags: slices.Concat(f.session.list(), f.model.list(), []cli.Flag{
			boolFlag("", "json", "print one event a line", &f.json),
			mcpConfigFlag(),
			stringFlag(groupModel, "system", "add `TEXT` to the system prompt", &f.agent.System),
			boolFlag(groupModel, "conversation", "end when the model answers without running a script", &f.agent.Conversation),
			amountFlag(groupModel, "max-turns", "stop after `N` turns", "200", &f.agent.MaxTurns, parseCount),
			amountFlag(groupModel, "max-attempts", "try each turn `N` times", "6", &f.agent.MaxAttempts, parseCount),
		}),
		Action: f.run,
	}
}

func (f *runFlags) run(c *cli.Context) error {
	model, err := f.model.build()
	if err != nil {
		return err
	}
	prompt, err := f.prompt(c)
	if err != nil {
		return err
	}
	session, err := f.session.open(c)
	if err != nil {
		return err
	}
	defer closeSession(session)
	servers, err := connectMCP(c, session)
	if err != nil {
		return err
	}
	defer servers.Close()
	f.agent.Log, f.agent.Tools = session.Log(), servers.Tools()
	agent, err := coordinator.NewAgent(c.Context, model, session, f.agent)
	if err != nil {
		return err
	}

	var out renderer = newJSONLines(os.Stdout)
	if !f.json {
		out = view.New(view.Options{Out: os.Stdout, Progress: os.Stderr})
	}
	last, err := render(agent.Send(c.Context, prompt), out)
	if err == nil || errors.Is(err, coordinator.ErrNoPrompt) {
		return err
	}

	exit := exitError{exitFailed, err}
	finished, ok := last.(*coordinator.TaskFinished)
	if ok && !f.json && finished.Error == err.Error() {
		exit.cause = nil // the view has shown it
	}
	if errors.Is(err, context.Canceled) {
		exit = exitError{status: exitInterrupted}
	}
	if !ok || finished.Status != coordinator.TaskCompleted {
		fmt.Fprintf(os.Stderr, "To continue, run again with --resume %s\n", session.ID())
	}
	return exit
}

// prompt returns the task: the arguments, or else what is piped in.
func (f *runFlags) prompt(c *cli.Context) (string, error) {
	prompt, resuming := strings.Join(c.Args().Slice(), " "), f.session.opts.Resume != ""
	if prompt == "-" || !c.Args().Present() && !resuming && !term.IsTerminal(int(os.Stdin.Fd())) {
		var err error
		if prompt, err = readText(c.Context, "-"); err != nil {
			return "", err
		}
		prompt = strings.ReplaceAll(strings.TrimPrefix(prompt, byteOrderMark), "\r\n", "\n")
	}
	if prompt = strings.TrimSpace(prompt); prompt == "" && !resuming {
		return "", errors.New(`there is no task: give one, as in coordinator run "fix the failing test"`)
	}
	return prompt, nil
}
