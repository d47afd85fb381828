package local_test

import (
	"context"
	"fmt"
	"log"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/local"
)

// A session runs scripts by itself, with no model.
func ExampleOpen() {
	ctx := context.Background()
	session, err := local.Open(ctx, local.Options{Dir: "."})
	if err != nil {
		log.Fatal(err)
	}
	defer session.Close()

	result, err := session.Execute(ctx, coordinator.Job{Script: `return bash("git status --short")`})
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Print(result.Output)
}

func ExampleDataDir_Sessions() {
	sessions, err := local.DataDir("").Sessions()
	if err != nil {
		log.Print(err) // the sessions that could be read are still there
	}
	for _, info := range sessions {
		fmt.Println(info.ID, info.Status, info.Title)
	}
}
