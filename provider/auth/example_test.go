package auth_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/berth/berth/provider"
	"github.com/berth/berth/provider/auth"
)

// A stored log-in is the credentials of a provider.
func ExampleStore_Credentials() {
	dir, err := os.MkdirTemp("", "logins")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	store := auth.Store(dir)

	// Store.Login would get a token by device code.
	if err := store.SaveToken(context.Background(), auth.Copilot, "a-github-token"); err != nil {
		log.Print(err)
		return
	}
	credentials, err := store.Credentials(auth.Copilot)
	if err != nil {
		log.Print(err)
		return
	}
	model, err := provider.NewCopilot(provider.Config{Credentials: credentials, Model: "gpt-5"})
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Println(model.Info().Name)
	// Output: copilot
}
