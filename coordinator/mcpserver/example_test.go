package mcpserver_test

import (
	"context"
	"log"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/local"
	"github.com/berth/berth/coordinator/mcpserver"
)

// This offers a sandbox on the current directory to a client on stdio.
func ExampleNew() {
	ctx := context.Background()
	manual, err := coordinator.Describe(coordinator.Options{})
	if err != nil {
		log.Fatal(err)
	}
	session, err := local.Open(ctx, local.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer session.Close()
	agent, err := coordinator.NewAgent(ctx, nil, session, coordinator.Options{})
	if err != nil {
		log.Print(err)
		return
	}

	server := mcpserver.New(mcpserver.Config{
		Manual: manual,
		Execute: func(ctx context.Context, call mcpserver.Call) (coordinator.Result, error) {
			return call.Run(ctx, agent)
		},
	})
	if err := server.Run(ctx, &mcp.StdioTransport{}); err != nil {
		log.Print(err)
	}
}
