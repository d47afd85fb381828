// Package client is the Go client of a hosted Berth service, which is what
// "coordinator serve" runs. It has a method for each route, and the types that
// the routes take and give.
//
// A request that meets a restart of the service, or the tenant's rate limit, is
// sent again, and takes effect once. A refusal is an [*Error].
package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"
	"unicode"
)

const defaultRetry = time.Minute

// A Client speaks to one service with one key. It is safe for concurrent use.
type Client struct {
	base  string
	key   string
	http  *http.Client
	retry time.Duration

	// reached says that the service has answered once. Until it has, a failure
	// to connect is more likely a wrong address than a restart.
	reached atomic.Bool
}

// An Option changes how a [Client] sends requests.
type Option func(*Client)

// WithHTTPClient sends requests with h, whose Timeout should be zero: scripts
// and streams last as long as their contexts allow.
func WithHTTPClient(h *http.Client) Option {
	return func(c *Client) { c.http = h }
}

// WithRetry sets for how long a failing request is sent again. The default is a
// minute. With zero, each is sent once and has no Idempotency-Key, which saves
// the service a write.
func WithRetry(d time.Duration) Option {
	return func(c *Client) { c.retry = d }
}

// New returns a client of the service at baseURL, such as
// "http://127.0.0.1:7420". The key is a tenant's, or the admin key. New sends
// nothing.
func New(baseURL, key string, opts ...Option) (*Client, error) {
	u, err := url.Parse(strings.TrimSpace(baseURL))
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, errors.New("the server's URL must be like http://HOST:PORT or https://HOST")
	}
	if u.User != nil || u.RawQuery != "" || u.Fragment != "" {
		return nil, errors.New("the server's URL must have no user, query or fragment")
	}
	key = strings.TrimSpace(strings.TrimPrefix(key, "\ufeff"))
	if strings.ContainsFunc(key, unicode.IsControl) {
		return nil, errors.New("the API key has a line break or a control character in it")
	}
	c := &Client{
		base:  strings.TrimRight(u.String(), "/"),
		key:   key,
		retry: defaultRetry,
		// Following a redirect would turn a POST into a GET.
		http: &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }},
	}
	for _, opt := range opts {
		opt(c)
	}
	return c, nil
}

// Me returns who owns the key, and what its sessions may choose from.
func (c *Client) Me(ctx context.Context) (Identity, error) {
	return call[Identity](ctx, c, request{method: http.MethodGet, path: "/v1/me"})
}

// Healthy returns nil if the service is running. It asks once.
func (c *Client) Healthy(ctx context.Context) error {
	return c.do(ctx, request{method: http.MethodGet, path: "/healthz", once: true})
}

// Ready returns nil if the service can take work. It asks once.
func (c *Client) Ready(ctx context.Context) error {
	return c.do(ctx, request{method: http.MethodGet, path: "/readyz", once: true})
}

// Metrics returns the service's metrics in Prometheus's text format, for the
// caller to close. It needs the admin key.
func (c *Client) Metrics(ctx context.Context) (io.ReadCloser, error) {
	return c.open(ctx, request{method: http.MethodGet, path: "/metrics"})
}

// An Error is a refusal by the service: an RFC 9457 problem document.
type Error struct {
	Status int    `json:"status"`
	Title  string `json:"title"`
	Detail string `json:"detail" doc:"What is wrong, for a person to read."`

	// Code names the kind of problem for a program. It is empty if something
	// other than the service answered.
	Code string `json:"code" doc:"invalid, unauthorized, forbidden, not_found, conflict, in_progress, too_large, timeout, exhausted, rate_limited, unavailable or internal."`

	// RetryAfter is how long the service asks the caller to wait, if it does.
	RetryAfter time.Duration `json:"-"`
}

func (e *Error) Error() string {
	if e.Detail == "" {
		return fmt.Sprintf("the server answered %d %s", e.Status, e.Title)
	}
	return e.Detail
}

// Status returns the HTTP status of the [*Error] in err's chain, or else 0.
func Status(err error) int {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Status
	}
	return 0
}
