package client_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/client"
)

// This runs a task on a repository, and prints the patch.
func Example() {
	ctx := context.Background()
	c, err := client.New("http://127.0.0.1:7420", os.Getenv("BERTH_API_KEY"))
	if err != nil {
		log.Fatal(err)
	}
	session, err := c.CreateSession(ctx, client.NewSession{Git: &client.Git{URL: "https://github.com/golang/example"}})
	if err != nil {
		log.Fatal(err)
	}
	if err := c.Message(ctx, session.ID, "Add a test for the empty string."); err != nil {
		log.Fatal(err)
	}
	for event, err := range c.Follow(ctx, session.ID, 0) {
		if err != nil {
			log.Fatal(err)
		}
		if finished, ok := event.(*coordinator.TaskFinished); ok {
			fmt.Println(finished.Status, finished.Summary)
			break
		}
	}
	patch, err := c.Diff(ctx, session.ID)
	if err != nil {
		log.Fatal(err)
	}
	defer patch.Close()
	if _, err := io.Copy(os.Stdout, patch); err != nil {
		log.Print(err)
	}
}

func ExampleStatus() {
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusTooManyRequests)
		fmt.Fprint(w, `{"code": "exhausted", "detail": "the tenant is at its max_sessions of 2"}`)
	}))
	defer service.Close()

	c, err := client.New(service.URL, "a key")
	if err != nil {
		log.Print(err)
		return
	}
	_, err = c.CreateSession(context.Background(), client.NewSession{})
	if client.Status(err) == http.StatusTooManyRequests {
		fmt.Println("Try later:", err)
	}
	// Output: Try later: the tenant is at its max_sessions of 2
}
