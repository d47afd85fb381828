package provider

import (
	"context"
	"net/http"
	"time"
)

// Config says where a model is and how to reach it. It is the only source of
// settings: a provider reads none of the OPENAI_ environment variables.
type Config struct {
	// BaseURL is the root of the API, such as "http://localhost:11434/v1".
	// Only [NewCompat] has no default for it.
	BaseURL string

	// APIKey is sent as a bearer token. With neither a key nor Credentials, no
	// token is sent.
	APIKey string

	// Credentials, when set, supply the token in place of APIKey.
	Credentials Credentials

	// Model is the service's name for the model.
	Model string

	// ReasoningEffort is none, minimal, low, medium, high, xhigh or max. Empty
	// leaves it to the model, and a model that doesn't reason works without it.
	ReasoningEffort string

	// StallTimeout bounds the wait for a reply's first piece and for each next
	// one. Keep-alives don't count as pieces. Zero means five minutes.
	StallTimeout time.Duration

	// HTTPClient makes the requests; nil means [http.DefaultClient]. Whatever
	// its policy, redirects are followed only within the base URL's origin.
	HTTPClient *http.Client
}

// Credentials are a log-in whose token may expire. They must be safe for
// concurrent use.
type Credentials interface {
	// Token returns a valid token, and its account where the service has them.
	// rejected is "" or a token that just got a 401, which asks for one refresh.
	// An error is temporary if it has a method Temporary() bool that says so.
	Token(ctx context.Context, rejected string) (token, account string, err error)
}
