package mcpserver_test

import (
	"context"
	"log"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/local"
	"github.com/berth/berth/coordinator/mcpserver"
)

// This offers a sandbox on the current directory to a client on stdio.
func ExampleServeStdio() {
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

	err = mcpserver.ServeStdio(ctx, mcpserver.Config{
		Manual: manual,
		Agent:  func(context.Context) (*coordinator.Agent, error) { return agent, nil },
	})
	if err != nil {
		log.Print(err)
	}
}
