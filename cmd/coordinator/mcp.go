package main

import (
	"fmt"
	"os"

	"github.com/urfave/cli/v2"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/local"
	"github.com/berth/berth/coordinator/mcptools"
)

func mcpFlags() []cli.Flag {
	return []cli.Flag{
		listFlag("", "mcp-config", "give scripts the tools of the MCP servers in `FILE`"),
		boolFlag(groupNetwork, "web-search", "give scripts webSearch, which sends queries to Exa", new(bool)),
		stringFlag(groupNetwork, "web-search-url", "send webSearch to the MCP server at `URL` instead", new(string)),
	}
}

// connectMCP starts the servers that --mcp-config declares, if any.
func connectMCP(c *cli.Context, session *local.Session) (*mcptools.Servers, error) {
	return mcptools.Connect(c.Context, mcpConfig(c, session.Dir(), session))
}

// mcpConfig returns what mcpFlags say.
func mcpConfig(c *cli.Context, workspace string, executor coordinator.Executor) mcptools.Config {
	return mcptools.Config{
		Files:        c.StringSlice("mcp-config"),
		Workspace:    workspace,
		Executor:     executor,
		WebSearch:    c.Bool("web-search") || c.String("web-search-url") != "",
		WebSearchURL: c.String("web-search-url"),
		Warn:         func(text string) { fmt.Fprintln(os.Stderr, "coordinator: warning:", text) },
	}
}
