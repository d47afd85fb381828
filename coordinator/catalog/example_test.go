package catalog_test

import (
	"context"
	"fmt"
	"log"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/catalog"
	"github.com/berth/berth/coordinator/local"
	"github.com/berth/berth/provider"
)

// This runs a slash command, with the workspace's agents and skills at hand.
func ExampleLoad() {
	ctx := context.Background()
	model, err := provider.NewCompat(provider.Config{BaseURL: "http://localhost:11434/v1", Model: "qwen3-coder"})
	if err != nil {
		log.Fatal(err)
	}
	session, err := local.Open(ctx, local.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer session.Close()

	found, err := catalog.Load(ctx, catalog.Config{Executor: session, Workspace: session.Dir()})
	if err != nil {
		log.Print(err)
		return
	}
	prompt, err := found.Expand("/review src")
	if err != nil {
		log.Print(err)
		return
	}
	agent, err := coordinator.NewAgent(ctx, model, session, coordinator.Options{Agents: found.Agents(), Tools: found.Tools()})
	if err != nil {
		log.Print(err)
		return
	}
	for event, err := range agent.Send(ctx, prompt) {
		if err != nil {
			log.Print(err)
		} else if finished, ok := event.(*coordinator.TaskFinished); ok {
			fmt.Println(finished.Summary)
		}
	}
}

func ExampleFile_Check() {
	fmt.Println(catalog.File{Path: "commands/ship.md", Text: "Ship $1."}.Check())
	fmt.Println(catalog.File{Path: "ship.md", Text: "Ship $1."}.Check())
	// Output:
	// <nil>
	// its path must be commands/NAME.md or agents/NAME.md
}
