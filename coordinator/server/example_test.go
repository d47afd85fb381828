package server_test

import (
	"context"
	"fmt"
	"log"
	"net/http/httptest"
	"os"

	"github.com/berth/berth/bus/embedded"
	"github.com/berth/berth/coordinator/client"
	"github.com/berth/berth/coordinator/server"
)

// This serves the API on an embedded NATS server. To run scripts, it would also
// need a node there, from node.Open.
func ExampleOpen() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "store")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	store, err := embedded.OpenStore(dir)
	if err != nil {
		log.Print(err)
		return
	}
	defer store.Close()
	conn, err := store.Connect()
	if err != nil {
		log.Print(err)
		return
	}
	defer conn.Close()

	service, err := server.Open(ctx, conn, server.Config{Alone: true, Images: []string{"berth-sandbox"}})
	if err != nil {
		log.Print(err)
		return
	}
	defer service.Close()
	site := httptest.NewServer(service)
	defer site.Close()

	admin, err := client.New(site.URL, service.NewAdminKey())
	if err != nil {
		log.Print(err)
		return
	}
	tenant, err := admin.CreateTenant(ctx, client.NewTenant{Name: "acme"})
	fmt.Println(tenant.Name, err)
	// Output: acme <nil>
}
