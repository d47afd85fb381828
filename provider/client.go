package provider

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"unicode"
)

// An api is a protocol that services speak.
type api struct {
	route    string
	features feature // the optional parts that every request has

	// complete makes one request and reads its reply.
	complete func(ctx context.Context, a *attempt, stream func(Delta)) (Reply, error)
}

// A client is the [Provider] for every service.
type client struct {
	endpoint    endpoint
	credentials Credentials
	refused     atomic.Uint32 // the features that the model has done without
	encoded     encodedHistories
}

// An attempt is one HTTP request in the making.
type attempt struct {
	Request
	endpoint // with this attempt's token as its key

	features feature // the optional parts to send
	account  string
	header   http.Header
	encoded  *encodedHistories
}

func newClient(s service, cfg Config) (Provider, error) {
	e, err := newEndpoint(s, cfg)
	if err != nil {
		return nil, err
	}
	return &client{endpoint: e, credentials: cfg.Credentials}, nil
}

func (c *client) Info() Info { return Info{Name: c.endpoint.name, Model: c.endpoint.model} }

func (c *client) Complete(ctx context.Context, req Request, stream func(Delta)) (Reply, error) {
	if err := req.check(); err != nil {
		return Reply{}, &Error{Message: "build the request to the model: " + err.Error(), Err: err}
	}
	if stream == nil {
		stream = func(Delta) {}
	}
	if !c.endpoint.keepsCallIDs {
		req.Messages = withPortableIDs(req.Messages)
	}
	wanted := c.features(req)
	a := attempt{Request: req, endpoint: c.endpoint, features: wanted &^ feature(c.refused.Load()), encoded: &c.encoded}
	if err := c.authorize(ctx, &a, ""); err != nil {
		return Reply{}, err
	}

	// Each round gives up a feature or the one refresh, so the loop ends. Only a
	// status leads to another round, so nothing is streamed twice.
	canRefresh := c.credentials != nil
	for {
		reply, err := a.send(ctx, stream)
		failure, failed := errors.AsType[*Error](err)
		switch {
		case !failed:
			c.refused.Or(uint32(wanted &^ a.features &^ featureReplay))
			return reply, err
		case failure.Status == http.StatusUnauthorized && canRefresh:
			canRefresh = false
			if err := c.authorize(ctx, &a, a.key); err != nil {
				return Reply{}, err
			}
		case failure.suspect(a.features) != 0:
			a.features &^= failure.suspect(a.features)
		default:
			return Reply{}, err
		}
	}
}

// features returns the optional parts that req calls for.
func (c *client) features(req Request) feature {
	features := c.endpoint.api.features
	if c.endpoint.effort != "" {
		features |= featureEffort
	}
	if slices.ContainsFunc(req.Messages, hasImages) {
		features |= featureImages
	}
	return features
}

// authorize gives a the log-in's token, if there is a log-in.
func (c *client) authorize(ctx context.Context, a *attempt, rejected string) error {
	if c.credentials == nil {
		return nil
	}
	type temporaryError interface {
		error
		Temporary() bool
	}
	token, account, err := c.credentials.Token(ctx, rejected)
	token, account = strings.TrimSpace(token), strings.TrimSpace(account)
	switch {
	case ctx.Err() != nil:
		return endedEarly(ctx)
	case err != nil:
		cause, ok := errors.AsType[temporaryError](err)
		return &Error{Message: "get a token for " + a.name + ": " + a.quote(err.Error()), Temporary: ok && cause.Temporary(), Err: err}
	case token == "" || strings.ContainsFunc(token+account, unicode.IsControl):
		return &Error{Message: "the token for " + a.name + " is empty or holds a control character (" + a.keyAdvice() + ")"}
	}
	a.key, a.account = token, account
	return nil
}

// send works on a copy of a, which the next round may use again.
func (a attempt) send(ctx context.Context, stream func(Delta)) (Reply, error) {
	if a.features&featureImages == 0 {
		a.Request = withoutImages(a.Request)
	}
	if a.features&featureEffort == 0 {
		a.effort = ""
	}
	a.header = http.Header{"Accept": {"text/event-stream, application/json"}}
	if a.adapt != nil {
		a.adapt(&a)
	}
	return a.api.complete(ctx, &a, stream)
}
