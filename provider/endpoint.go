package provider

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"
	"unicode"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
)

const (
	defaultStallTimeout = 5 * time.Minute

	maxReply     = 32 << 20 // bytes that a reply keeps, and bytes between two events
	maxErrorBody = 64 << 10
	maxRedirects = 5
)

// Config says where a model is and how to reach it. It is the only source of
// settings: a provider reads none of the OPENAI_ environment variables.
type Config struct {
	// BaseURL is the root of the API, such as "http://localhost:11434/v1".
	BaseURL string

	// APIKey is sent as a bearer token. Without one, no token is sent.
	APIKey string

	// Model is the service's name for the model.
	Model string

	// StallTimeout bounds the wait for a reply's first piece and for each next
	// one. Keep-alives don't count as pieces. Zero means five minutes.
	StallTimeout time.Duration

	// HTTPClient makes the requests; nil means [http.DefaultClient]. Whatever
	// its policy, redirects are followed only within the base URL's origin.
	HTTPClient *http.Client
}

// An endpoint is a checked [Config]: the part of a provider that doesn't depend
// on which API it speaks.
type endpoint struct {
	client openai.Client
	where  string // the base URL without the parts that may be secret
	key    string
	model  string
	stall  time.Duration
}

func newEndpoint(cfg Config) (*endpoint, error) {
	e := &endpoint{
		key:   strings.TrimSpace(cfg.APIKey),
		model: strings.TrimSpace(cfg.Model),
		stall: cmp.Or(cfg.StallTimeout, defaultStallTimeout),
	}
	base, err := parseBaseURL(cfg.BaseURL)
	switch {
	case err != nil:
		return nil, err
	case e.model == "":
		return nil, errors.New("no model is named: set --model")
	case strings.ContainsFunc(e.key, unicode.IsControl):
		return nil, errors.New("the API key holds a line break or another control character: check OPENAI_API_KEY")
	case e.stall < 0:
		return nil, fmt.Errorf("the stall timeout is negative: %v", e.stall)
	}
	e.where = publicURL(base)

	httpClient := *cmp.Or(cfg.HTTPClient, http.DefaultClient)
	httpClient.CheckRedirect = stayOnOrigin
	// openai.NewClient would add keys and headers from the environment.
	e.client.Options = []option.RequestOption{
		option.WithBaseURL(base.String()),
		option.WithAPIKey(e.key),
		option.WithHTTPClient(&httpClient),
		option.WithMaxRetries(0),
		option.WithMiddleware(e.checkStatus),
	}
	for name, values := range base.Query() {
		for _, value := range values {
			e.client.Options = append(e.client.Options, option.WithQueryAdd(name, value))
		}
	}
	return e, nil
}

// parseBaseURL also takes the URL of the route itself, which people often paste.
// Its errors don't quote raw, which may hold a password.
func parseBaseURL(raw string) (*url.URL, error) {
	const advice = "set --base-url to one like http://localhost:11434/v1"
	raw = strings.TrimSpace(raw)
	base, err := url.Parse(raw)
	switch {
	case raw == "":
		return nil, errors.New("no base URL is given: " + advice)
	case err != nil:
		return nil, errors.New("the base URL is malformed: " + advice)
	case base.Scheme != "http" && base.Scheme != "https":
		return nil, errors.New("the base URL doesn't start with http:// or https://: " + advice)
	case base.Hostname() == "":
		return nil, errors.New("the base URL has no host: " + advice)
	}
	base.Path = strings.TrimSuffix(strings.TrimRight(base.Path, "/"), "/"+chatRoute)
	return base, nil
}

func publicURL(u *url.URL) string {
	return (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}).String()
}

// stayOnOrigin keeps the key and the conversation from going to another host.
func stayOnOrigin(next *http.Request, via []*http.Request) error {
	if first := via[0].URL; len(via) > maxRedirects || next.URL.Scheme != first.Scheme || next.URL.Host != first.Host {
		return http.ErrUseLastResponse
	}
	return nil
}

// checkStatus turns a failed response into an [Error] before the SDK sees it,
// since the SDK reads a body of any size and knows only OpenAI's own format.
func (e *endpoint) checkStatus(req *http.Request, next option.MiddlewareNext) (*http.Response, error) {
	res, err := next(req)
	if err != nil || res.StatusCode < http.StatusMultipleChoices {
		return res, err
	}
	defer res.Body.Close()
	body, _ := io.ReadAll(io.LimitReader(res.Body, maxErrorBody)) // the status is enough to go by
	return nil, e.statusError(res, body)
}

// stream makes one attempt: it posts body to route and hands each event of the
// answer to handle, on the calling goroutine. It returns nil when the answer
// ends or handle says so, and otherwise an [*Error].
func (e *endpoint) stream(ctx context.Context, route string, body json.Marshaler, handle eventHandler) error {
	attempt, watch := watchForStall(ctx, e.stall)
	defer watch.close()

	var res *http.Response
	err := e.client.Post(attempt, route, body, &res, option.WithHeader("Accept", "text/event-stream, application/json"))
	if err == nil {
		defer res.Body.Close()
		err = e.readEvents(res, watch, handle)
	}
	if ctx.Err() != nil {
		return &Error{Message: "the request to the model ended early: " + ctx.Err().Error(), Err: ctx.Err()}
	}
	if err == nil {
		return nil
	}
	if known, ok := errors.AsType[*Error](err); ok {
		return known
	}
	if errors.Is(context.Cause(attempt), errStalled) {
		return &Error{Message: fmt.Sprintf("the model at %s stalled: it sent nothing for %v (--stall-timeout)", e.where, e.stall), Temporary: true, Err: errStalled}
	}
	return e.transportError(err)
}
