package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/berth/berth/cmd/coordinator/internal/remote"
	"github.com/berth/berth/coordinator/client"
)

// Keys come only from the environment, where process listings don't show them.
const (
	adminKeyVariable  = "BERTH_ADMIN_KEY"
	secretKeyVariable = "BERTH_SECRET_KEY"
	apiKeyVariable    = "BERTH_API_KEY"
)

const (
	defaultListen = "127.0.0.1:7420"
	dialTimeout   = 30 * time.Second
)

// The flags that work with --server. The server decides what the others would.
var (
	clientFlags     = []string{"server", "dir", "data-dir", "resume", "copy", "json", "text", "runner"}
	newSessionFlags = []string{"model", "image", "allow-host"}
)

func serverFlag(url *string) cli.Flag {
	return stringFlag("", "server", "use the service at `URL`, with the key in "+apiKeyVariable, url)
}

// dial returns a client with the key in the first of the variables that is set.
// A client waits for a server that is away, so this checks that there is one.
func dial(ctx context.Context, url string, variables ...string) (*client.Client, error) {
	i := slices.IndexFunc(variables, func(name string) bool { return variable(name) != "" })
	if i < 0 {
		return nil, fmt.Errorf("the server needs a key: set %s", strings.Join(variables, " or "))
	}
	service, err := client.New(strings.TrimSpace(url), variable(variables[i]))
	if err != nil {
		return nil, fmt.Errorf("--server: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	if err := service.Healthy(ctx); err != nil {
		return nil, fmt.Errorf("no Berth answers at --server: %w", err)
	}
	return service, nil
}

// checkRemoteFlags refuses the flags that a server would not obey. A variable
// may be meant for local runs, and so gets only a warning, unless it is policy.
func checkRemoteFlags(c *cli.Context) error {
	var refused []string
	for _, flag := range c.Command.Flags {
		name := flag.Names()[0]
		fromVariable, chooses := flag.IsSet(), slices.Contains(newSessionFlags, name)
		switch {
		case !c.IsSet(name) || slices.Contains(clientFlags, name):
		case chooses && c.IsSet("resume") && !fromVariable:
			return fmt.Errorf("--%s can't be changed in a session on a server: leave out it or --resume", name)
		case chooses:
		case fromVariable && name != "deny" && name != "ask":
			fmt.Fprintf(os.Stderr, "coordinator: warning: %s has no effect with --server\n", env(name)[0])
		default:
			refused = append(refused, "--"+name)
		}
	}
	if len(refused) > 0 {
		return fmt.Errorf("with --server, only the server decides %s", strings.Join(refused, ", "))
	}
	return nil
}

// onServer gives work an agent on a server, with a copy of the directory, and
// then offers the diff.
func (s *sessionFlags) onServer(c *cli.Context, url string, json bool, work func(agent *remote.Agent, session string) error) error {
	service, err := dial(c.Context, url, apiKeyVariable)
	if err != nil {
		return err
	}
	spec := client.NewSession{Model: c.String("model")}
	if c.IsSet("image") {
		spec.Image = s.opts.Container.Image
	}
	if c.IsSet("allow-host") {
		spec.AllowHosts = append([]string{}, words(c, "allow-host")...)
	}
	session, err := remote.Open(c.Context, service, remote.Options{
		Dir: s.opts.Dir, DataDir: s.opts.DataDir, Resume: s.opts.Resume, Session: spec, Runner: s.opts.Runner, Progress: os.Stderr,
	})
	if err != nil {
		return err
	}
	agent := remote.NewAgent(service, session.ID(), attended())
	if err = work(agent, session.ID()); remote.Refused(err) {
		return errors.Join(err, session.Drop(c.Context))
	}
	return afterWork(c, session, json || !attended() || !session.CanApply(c.Context), err)
}
