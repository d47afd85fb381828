package remote

import (
	"context"
	"fmt"
	"iter"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/cmd/coordinator/internal/stdio"
	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/client"
	"github.com/berth/berth/internal/id"
)

const dialTimeout = 30 * time.Second

// Dial returns a client that uses the key in the first of the variables that is set. It checks that
// a server answers, because the client would otherwise keep retrying.
func Dial(ctx context.Context, url string, variables ...string) (*client.Client, error) {
	i := slices.IndexFunc(variables, func(name string) bool { return stdio.Getenv(name) != "" })
	if i < 0 {
		return nil, fmt.Errorf("the server needs a key: set %s", strings.Join(variables, " or "))
	}
	service, err := client.New(strings.TrimSpace(url), stdio.Getenv(variables[i]))
	if err != nil {
		return nil, fmt.Errorf("--server: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	if err := service.Healthy(ctx); err != nil {
		return nil, fmt.Errorf("no Berth answers at --server: %w", err)
	}
	return service, nil
}

// Sessions returns all of the tenant's sessions, newest first.
func Sessions(ctx context.Context, c *client.Client) ([]client.Session, error) {
	var sessions []client.Session
	for after := ""; ; {
		page, err := c.Sessions(ctx, after, 0)
		sessions = append(sessions, page.Sessions...)
		after = page.Next
		if err != nil || after == "" {
			return sessions, err
		}
	}
}

// Find returns the id of the one session that starts with start.
func Find(ctx context.Context, c *client.Client, start string) (string, error) {
	prefix := strings.ToLower(strings.TrimSpace(start))
	if id.Valid(prefix) {
		if _, err := c.Session(ctx, prefix); client.Status(err) != http.StatusNotFound {
			return prefix, err
		}
	}
	sessions, err := Sessions(ctx, c)
	if err != nil {
		return "", err
	}
	var found []string
	for _, session := range sessions {
		if prefix != "" && strings.HasPrefix(session.ID, prefix) && id.Valid(session.ID) {
			found = append(found, session.ID)
		}
	}
	switch len(found) {
	case 0:
		return "", fmt.Errorf("no such session as %q: `coordinator sessions --server URL` lists them", start)
	case 1:
		return found[0], nil
	}
	return "", fmt.Errorf("%d sessions start with %q: give more of the id", len(found), start)
}

// Events returns a session's stored events whose Seq is above after.
func Events(ctx context.Context, c *client.Client, session string, after uint64) iter.Seq2[coordinator.Event, error] {
	return func(yield func(coordinator.Event, error) bool) {
		for next := after; ; {
			page, err := c.Events(ctx, session, next, 0)
			if err != nil {
				yield(nil, err)
				return
			}
			for _, event := range page.Events {
				if !yield(event, nil) {
					return
				}
			}
			next = page.Next
			if len(page.Events) == 0 {
				return
			}
		}
	}
}
