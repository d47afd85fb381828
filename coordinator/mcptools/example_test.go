package mcptools_test

import (
	"context"
	"fmt"
	"log"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/local"
	"github.com/berth/berth/coordinator/mcptools"
)

// This calls a tool of the server "docs", which the workspace's .mcp.json declares.
func ExampleConnect() {
	ctx := context.Background()
	session, err := local.Open(ctx, local.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer session.Close()
	servers, err := mcptools.Connect(ctx, mcptools.Config{Files: []string{".mcp.json"}, Workspace: session.Dir(), Executor: session})
	if err != nil {
		log.Print(err)
		return
	}
	defer servers.Close()

	agent, err := coordinator.NewAgent(ctx, nil, session, coordinator.Options{Tools: servers.Tools()})
	if err != nil {
		log.Print(err)
		return
	}
	for event, err := range agent.Exec(ctx, `return mcp.docs.search({query: "tides"})`, nil) {
		if err != nil {
			log.Print(err)
		} else if result, ok := event.(*coordinator.ScriptResult); ok {
			fmt.Print(result.Output)
		}
	}
}
