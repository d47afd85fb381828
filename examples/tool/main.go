// Command tool gives an agent a custom helper, publish, which owns a directory
// outside the sandbox. Its arguments are that directory and the task. It reads
// the same variables as the agent example.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/local"
	"github.com/berth/berth/provider"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: tool DIRECTORY TASK")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, os.Args[1], os.Args[2])
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, dir, task string) (err error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	publish, err := site{root}.tool()
	if err != nil {
		return err
	}
	model, err := provider.NewCompat(provider.Config{
		BaseURL: cmp.Or(os.Getenv("OPENAI_BASE_URL"), "https://api.openai.com/v1"),
		APIKey:  os.Getenv("OPENAI_API_KEY"),
		Model:   cmp.Or(os.Getenv("BERTH_MODEL"), "gpt-5.5"),
	})
	if err != nil {
		return err
	}
	session, err := local.Open(ctx, local.Options{Progress: os.Stderr})
	if err != nil {
		return err
	}
	defer session.Close()
	agent, err := coordinator.NewAgent(ctx, model, session, coordinator.Options{Log: session.Log(), Tools: []coordinator.Tool{publish}})
	if err != nil {
		return err
	}
	// Closing discards what the model left undecided, so no draft stays behind.
	defer func() { err = errors.Join(err, agent.Close(context.WithoutCancel(ctx))) }()

	for event, err := range agent.Send(ctx, task) {
		if err != nil {
			return err
		}
		if e, ok := event.(*coordinator.ActionResolved); ok {
			fmt.Printf("%s: %s\n", e.Label, e.Outcome)
		}
	}
	return nil
}
