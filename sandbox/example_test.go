package sandbox_test

import (
	"context"
	"log"
	"os"

	"github.com/berth/berth/coordinator/local"
	"github.com/berth/berth/sandbox"
)

// This opens a sandbox that has Go, and may reach one host with a token that it
// can't read.
func Example() {
	ctx := context.Background()
	if err := sandbox.BuildImage(ctx, sandbox.ImageOptions{Tag: "berth-go", Packages: []string{"golang"}, Progress: os.Stderr}); err != nil {
		log.Fatal(err)
	}
	session, err := local.Open(ctx, local.Options{
		Container: sandbox.Container{Image: "berth-go", Memory: 4 << 30},
		Network: sandbox.Network{
			Secrets: []sandbox.Secret{{Name: "GH_TOKEN", Value: os.Getenv("GH_TOKEN"), Host: "api.github.com"}},
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer session.Close()
	log.Print("opened session ", session.ID())
}
