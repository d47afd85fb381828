package client

import (
	"context"
	"net/http"
	"net/url"
	"strconv"

	"github.com/berth/berth/coordinator/internal/event"
)

func sessionRoute(session string, rest ...string) string {
	return route("v1", "sessions", session) + route(rest...)
}

// CreateSession creates a session. It returns once any repository is cloned.
func (c *Client) CreateSession(ctx context.Context, spec NewSession) (Session, error) {
	return call[Session](ctx, c, request{method: http.MethodPost, path: "/v1/sessions", json: spec})
}

// Sessions returns a page of the tenant's sessions. after is "" or the last
// page's Next, and a limit of 0 is the service's default.
func (c *Client) Sessions(ctx context.Context, after string, limit int) (SessionPage, error) {
	return call[SessionPage](ctx, c, request{method: http.MethodGet, path: "/v1/sessions", query: page(after, limit)})
}

func page(after string, limit int) url.Values {
	query := url.Values{}
	if after != "" {
		query.Set("after", after)
	}
	if limit != 0 {
		query.Set("limit", strconv.Itoa(limit))
	}
	return query
}

// Session returns one session.
func (c *Client) Session(ctx context.Context, session string) (Session, error) {
	return call[Session](ctx, c, request{method: http.MethodGet, path: sessionRoute(session)})
}

// DeleteSession stops a session, and removes its events and its files.
func (c *Client) DeleteSession(ctx context.Context, session string) error {
	return c.do(ctx, request{method: http.MethodDelete, path: sessionRoute(session)})
}

// Hibernate stores a session's files and frees its container and its place on a
// node. Its next use wakes it. During a task, the status of the error is 409.
func (c *Client) Hibernate(ctx context.Context, session string) (Session, error) {
	return call[Session](ctx, c, request{method: http.MethodPost, path: sessionRoute(session, "hibernate")})
}

// Fork returns a new, independent session with the history and the files of
// this one. During a task, the status of the error is 409.
func (c *Client) Fork(ctx context.Context, session string) (Session, error) {
	return call[Session](ctx, c, request{method: http.MethodPost, path: sessionRoute(session, "fork")})
}

// Message starts a task, or steers the running one. It returns once the message
// is stored: [Client.Follow] shows what comes of it.
func (c *Client) Message(ctx context.Context, session, text string) error {
	body := map[string]string{"text": text}
	return c.do(ctx, request{method: http.MethodPost, path: sessionRoute(session, "messages"), json: body})
}

// Cancel asks a session to stop what it is doing. An idle one is no error.
func (c *Client) Cancel(ctx context.Context, session string) error {
	return c.do(ctx, request{method: http.MethodPost, path: sessionRoute(session, "cancel")})
}

// Approve answers the [event.ApprovalRequested] whose ID is approval.
func (c *Client) Approve(ctx context.Context, session, approval string, allow bool) error {
	body := map[string]bool{"allow": allow}
	return c.do(ctx, request{method: http.MethodPost, path: sessionRoute(session, "approvals", approval), json: body})
}

// Execute runs a script with no model. One that fails is a result, not an error.
// So that a retry can pick it up, the script outlives ctx unless retries are
// off: [Client.Cancel] stops it.
func (c *Client) Execute(ctx context.Context, session string, script Script) (*event.ScriptResult, error) {
	return call[*event.ScriptResult](ctx, c, request{method: http.MethodPost, path: sessionRoute(session, "execute"), json: script})
}
