package coordinator_test

import (
	"context"
	"fmt"
	"log"
	"regexp"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/local"
	"github.com/berth/berth/provider"
)

func ExampleAgent_Send() {
	ctx := context.Background()
	model, err := provider.NewCompat(provider.Config{BaseURL: "http://localhost:11434/v1", Model: "qwen3-coder"})
	if err != nil {
		log.Fatal(err)
	}
	session, err := local.Open(ctx, local.Options{Dir: "."})
	if err != nil {
		log.Fatal(err)
	}
	defer session.Close()
	agent, err := coordinator.NewAgent(ctx, model, session, coordinator.Options{Log: session.Log()})
	if err != nil {
		log.Print(err)
		return
	}

	for event, err := range agent.Send(ctx, "Fix the failing test.") {
		if err != nil {
			log.Print(err)
			return
		}
		switch e := event.(type) {
		case *coordinator.OutputDelta:
			fmt.Print(e.Text)
		case *coordinator.TaskFinished:
			fmt.Println(e.Status, e.Summary)
		}
	}
}

func ExampleNewTool() {
	type tideArgs struct {
		Port string `json:"port"`
	}
	tide, err := coordinator.NewTool(coordinator.ToolSpec{Name: "tide", Doc: "The height of the water, in metres."},
		func(_ context.Context, host *coordinator.ToolHost, args tideArgs) (float64, error) {
			host.Progress("asking " + args.Port)
			return 4.2, nil
		})
	if err != nil {
		log.Fatal(err)
	}

	// An agent with these options tells its model of the tool.
	manual, err := coordinator.Describe(coordinator.Options{Tools: []coordinator.Tool{tide}})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(regexp.MustCompile(`tide\(.*`).FindString(manual))
	// Output: tide(port: string): Promise<number>
}

func ExampleUnmarshalEvent() {
	event, err := coordinator.UnmarshalEvent([]byte(`{"type":"task.finished","seq":9,"status":"completed","summary":"Fixed."}`))
	if err != nil {
		log.Fatal(err)
	}
	if finished, ok := event.(*coordinator.TaskFinished); ok {
		fmt.Println(finished.Status, finished.Summary)
	}
	// Output: completed Fixed.
}
