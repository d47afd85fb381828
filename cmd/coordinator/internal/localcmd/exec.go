package main

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/berth/berth/cmd/coordinator/internal/chat"
	"github.com/berth/berth/cmd/coordinator/internal/remote"
	"github.com/berth/berth/cmd/coordinator/internal/view"
	"github.com/berth/berth/coordinator"
)

type execFlags struct {
	session sessionFlags
	model   modelFlags
	server  string
	json    bool
}

func execCommand() *cli.Command {
	var f execFlags
	return &cli.Command{
		Name:        "exec",
		Usage:       "run one script in a sandbox, with no model",
		ArgsUsage:   "FILE",
		Description: "FILE is the body of an async JavaScript function, and - is standard input.",
		Flags: append(slices.Concat(f.session.list(), f.model.embeddingFlags(), policyFlags(), mcpFlags()),
			boolFlag("", "json", "print the script.result event", &f.json),
			listFlag("", "text", "give the script a file's content as text.NAME (`NAME=FILE`)"),
			serverFlag(&f.server),
		),
		Before: readUserConfig,
		Action: f.run,
	}
}

func (f *execFlags) run(c *cli.Context) error {
	if c.NArg() != 1 {
		return errors.New("exec takes one script: a file, or - for standard input")
	}
	text, err := readTexts(c)
	if err != nil {
		return err
	}
	script, err := readText(c.Context, c.Args().First())
	if err != nil {
		return err
	}
	script = strings.TrimPrefix(script, byteOrderMark)
	if f.server != "" {
		return f.runOnServer(c, script, text)
	}
	embedder, err := f.model.chooseEmbedder(&f.session)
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
	opts := coordinator.Options{Log: session.Log(), Tools: servers.Tools(), Embedder: embedder}
	applyPolicy(c, &opts)
	agent, err := coordinator.NewAgent(c.Context, nil, session, opts)
	if err != nil {
		return err
	}
	last, err := watchScript(agent.Exec(c.Context, script, text), agent, opts.Attended)
	return afterWork(c, session, f.json, f.report(last, err, session.ID()))
}

func (f *execFlags) runOnServer(c *cli.Context, script string, text map[string]string) error {
	if err := checkRemoteFlags(c); err != nil {
		return err
	}
	return f.session.onServer(c, f.server, f.json, func(agent *remote.Agent, session string) error {
		last, err := watchScript(agent.Exec(c.Context, script, text), agent, attended())
		if remote.Refused(err) {
			return err
		}
		return f.report(last, err, session)
	})
}

// watchScript shows a script's progress, and then what its searches have cost.
func watchScript(events iter.Seq2[coordinator.Event, error], agent chat.Agent, attended bool) (coordinator.Event, error) {
	tokens := 0
	counted := func(yield func(coordinator.Event, error) bool) {
		events(func(event coordinator.Event, err error) bool {
			if e, ok := event.(*coordinator.Embedding); ok {
				tokens += e.Tokens
			}
			return yield(event, err)
		})
	}
	last, err := render(counted, asking(agent, attended, view.NewOutput(os.Stderr)))
	if tokens > 0 {
		fmt.Fprintf(os.Stderr, "Tokens embedded for search: %d\n", tokens)
	}
	return last, err
}

// report prints the script's result, and returns how to exit.
func (f *execFlags) report(last coordinator.Event, err error, session string) error {
	if err != nil {
		return exitError{exitFailed, err}
	}
	result := last.(*coordinator.ScriptResult)
	if err := f.print(os.Stdout, result); err != nil {
		return exitError{exitFailed, err}
	}
	if result.Artifact != "" {
		fmt.Fprintf(os.Stderr, "To read %s, run another script with --resume %s\n", result.Artifact, session)
	}
	switch result.Status {
	case coordinator.StatusOK:
		return nil
	case coordinator.StatusCancelled:
		return exitError{status: exitInterrupted}
	default:
		return exitError{status: exitFailed}
	}
}

func (f *execFlags) print(w io.Writer, result *coordinator.ScriptResult) error {
	if f.json {
		return newEncoder(w).Encode(result)
	}
	if result.Output == "" {
		return nil
	}
	_, err := fmt.Fprintln(w, strings.TrimSuffix(result.Output, "\n"))
	return err
}

// readTexts reads the files that --text names.
func readTexts(c *cli.Context) (map[string]string, error) {
	texts := map[string]string{}
	stdinTaken := c.Args().First() == "-"
	for _, entry := range c.StringSlice("text") {
		name, path, _ := strings.Cut(entry, "=")
		switch _, twice := texts[name]; {
		case name == "" || path == "":
			return nil, fmt.Errorf("--text %q must be NAME=FILE", entry)
		case twice:
			return nil, fmt.Errorf("--text %s is given twice", name)
		case path == "-" && stdinTaken:
			return nil, fmt.Errorf("--text %s: standard input can be read only once", name)
		}
		stdinTaken = stdinTaken || path == "-"
		var err error
		if texts[name], err = readText(c.Context, path); err != nil {
			return nil, fmt.Errorf("--text %s: %w", name, err)
		}
	}
	return texts, nil
}
