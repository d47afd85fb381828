// Command agent has a model do a task on the current directory, through
// Berth's Go API. The task is its arguments. It needs OPENAI_API_KEY or
// OPENAI_BASE_URL, and BERTH_RUNNER unless the runner is on PATH.
package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strings"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/local"
	"github.com/berth/berth/provider"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, strings.Join(os.Args[1:], " "))
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, task string) error {
	model, err := provider.NewCompat(provider.Config{
		BaseURL: cmp.Or(os.Getenv("OPENAI_BASE_URL"), "https://api.openai.com/v1"),
		APIKey:  os.Getenv("OPENAI_API_KEY"),
		Model:   cmp.Or(os.Getenv("BERTH_MODEL"), "gpt-5.5"),
	})
	if err != nil {
		return err
	}
	session, err := local.Open(ctx, local.Options{Dir: ".", Progress: os.Stderr})
	if err != nil {
		return err
	}
	defer session.Close()
	agent, err := coordinator.NewAgent(ctx, model, session, coordinator.Options{Log: session.Log()})
	if err != nil {
		return err
	}
	for event, err := range agent.Send(ctx, task) {
		if err != nil {
			return err
		}
		switch e := event.(type) {
		case *coordinator.ScriptResult:
			fmt.Printf("script %s:\n%s\n", e.Status, e.Output)
		case *coordinator.TaskFinished:
			fmt.Printf("task %s: %q\n", e.Status, e.Summary)
		}
	}
	return nil
}
