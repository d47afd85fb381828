package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/local"
	"github.com/berth/berth/coordinator/mcpserver"
	"github.com/berth/berth/coordinator/mcptools"
)

// An mcpService is one client's sandbox, which starts while the client connects.
type mcpService struct {
	flags sessionFlags
	model modelFlags

	started chan struct{} // closed once start has set the rest
	session *local.Session
	servers *mcptools.Servers
	agent   *coordinator.Agent
	manual  string
	err     error

	used bool // by any script
}

func mcpCommand() *cli.Command {
	s := &mcpService{started: make(chan struct{})}
	return &cli.Command{
		Name:        "mcp",
		Usage:       "offer the execute tool to an MCP client on stdio",
		Description: "The client brings the model. The sandbox lasts until standard input ends.",
		Flags:       slices.Concat(s.flags.list(), s.model.embeddingFlags(), policyFlags(), mcpFlags()),
		Before:      readUserConfig,
		Action:      s.run,
	}
}

func (s *mcpService) run(c *cli.Context) error {
	if c.Args().Present() {
		return errors.New("mcp takes no arguments; name the workspace with -C DIR")
	}
	// Nobody can be asked, since standard input is the client's.
	deny := slices.Concat(words(c, "deny"), words(c, "ask"))
	manual, err := builtinManual(deny)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(c.Context)
	defer stop()
	config := mcpserver.Config{Manual: manual, Agent: s.useAgent}
	if c.IsSet("mcp-config") || c.IsSet("web-search") || c.IsSet("web-search-url") {
		config.FinalManual = s.finalManual
	}

	starting := *c
	starting.Context = ctx
	go func() {
		defer close(s.started)
		if s.err = s.start(&starting, deny); s.err != nil {
			stop()
		}
	}()
	err = mcpserver.ServeStdio(ctx, config)
	stop()
	<-s.started

	switch {
	case s.err != nil && !errors.Is(s.err, context.Canceled):
		err = s.err
	case err != nil:
		err = exitError{exitFailed, fmt.Errorf("serve the MCP client: %w", err)}
	}
	return s.finish(c, err)
}

// builtinManual describes the helpers that are known before any server has
// started. A pattern that matches none of them is left for start to judge.
func builtinManual(deny []string) (string, error) {
	return coordinator.Describe(coordinator.Options{Deny: slices.DeleteFunc(slices.Clone(deny), func(pattern string) bool {
		_, err := coordinator.Describe(coordinator.Options{Deny: []string{pattern}})
		return err != nil
	})})
}

func (s *mcpService) start(c *cli.Context, deny []string) error {
	embedder, err := s.model.chooseEmbedder(&s.flags)
	if err != nil {
		return err
	}
	if s.session, err = s.flags.open(c); err != nil {
		return err
	}
	if s.servers, err = connectMCP(c, s.session); err != nil {
		return err
	}
	opts := coordinator.Options{Log: s.session.Log(), Tools: s.servers.Tools(), Deny: deny, Embedder: embedder}
	if s.manual, err = coordinator.Describe(opts); err != nil {
		return err
	}
	s.agent, err = coordinator.NewAgent(c.Context, nil, s.session, opts)
	return err
}

// ready waits until the sandbox has started.
func (s *mcpService) ready(ctx context.Context) error {
	select {
	case <-s.started:
		return s.err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (s *mcpService) finalManual(ctx context.Context) (string, error) {
	if err := s.ready(ctx); err != nil {
		return "", err
	}
	return s.manual, nil
}

func (s *mcpService) useAgent(ctx context.Context) (*coordinator.Agent, error) {
	if err := s.ready(ctx); err != nil {
		return nil, err
	}
	s.used = true
	return s.agent, nil
}

// finish undoes as much as start did. Clients start servers that they never
// use, so a session in which nothing ran is not kept.
func (s *mcpService) finish(c *cli.Context, err error) error {
	if s.servers != nil {
		s.servers.Close()
	}
	switch {
	case s.session == nil:
		return err
	case !s.used:
		return cmp.Or(err, s.flags.drop(c, s.session))
	}
	defer closeSession(s.session)
	return afterWork(c, s.session, true, err)
}
