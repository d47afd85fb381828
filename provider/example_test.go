package provider_test

import (
	"context"
	"fmt"

	"github.com/berth/berth/internal/fakemodel"
	"github.com/berth/berth/provider"
)

func ExampleNewCompat() {
	// A stand-in plays the service, so that the example needs no key.
	service := fakemodel.Start(fakemodel.Say("A berth is where a ship ties up."))
	defer service.Close()

	model, err := provider.NewCompat(provider.Config{BaseURL: service.URL(), Model: "small"})
	if err != nil {
		fmt.Println(err)
		return
	}
	question := provider.Request{Messages: []provider.Message{{Role: provider.RoleUser, Text: "What is a berth?"}}}
	reply, err := model.Complete(context.Background(), question, func(d provider.Delta) {
		fmt.Print(d.Text)
	})
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Printf("\n%d tokens out\n", reply.Usage.OutputTokens)
	// Output:
	// A berth is where a ship ties up.
	// 20 tokens out
}
