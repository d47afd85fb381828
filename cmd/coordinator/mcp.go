package main

import (
	"fmt"
	"os"

	"github.com/urfave/cli/v2"

	"github.com/berth/berth/coordinator/local"
	"github.com/berth/berth/coordinator/mcptools"
)

func mcpConfigFlag() cli.Flag {
	return listFlag("", "mcp-config", "give scripts the tools of the MCP servers in `FILE`")
}

// connectMCP starts the servers that --mcp-config declares, if any.
func connectMCP(c *cli.Context, session *local.Session) (*mcptools.Servers, error) {
	return mcptools.Connect(c.Context, mcptools.Config{
		Files:     c.StringSlice("mcp-config"),
		Workspace: session.Dir(),
		Executor:  session,
		Warn:      func(text string) { fmt.Fprintln(os.Stderr, "coordinator: warning:", text) },
	})
}
