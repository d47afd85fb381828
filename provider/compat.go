package provider

import (
	"context"
	"slices"
	"sync/atomic"
)

const (
	compatName = "compat"
	chatRoute  = "chat/completions"
)

// NewCompat returns a provider that streams Chat Completions from any service
// with an OpenAI-compatible API. It checks cfg, and makes no request.
//
// When the service refuses a request that has images, the provider repeats it
// without them. If that succeeds, it sends no images from then on.
func NewCompat(cfg Config) (Provider, error) {
	e, err := newEndpoint(cfg)
	if err != nil {
		return nil, err
	}
	return &compat{endpoint: e}, nil
}

type compat struct {
	endpoint *endpoint
	textOnly atomic.Bool // the service has refused images
}

func (c *compat) Info() Info { return Info{Name: compatName, Model: c.endpoint.model} }

func (c *compat) Complete(ctx context.Context, req Request, stream func(Delta)) (Reply, error) {
	if !slices.ContainsFunc(req.Messages, hasImages) {
		return c.attempt(ctx, req, stream)
	}
	if !c.textOnly.Load() {
		if reply, err := c.attempt(ctx, req, stream); !mayRefuseImages(err) {
			return reply, err
		}
	}
	reply, err := c.attempt(ctx, withoutImages(req), stream)
	if err == nil {
		c.textOnly.Store(true)
	}
	return reply, err
}

func (c *compat) attempt(ctx context.Context, req Request, stream func(Delta)) (Reply, error) {
	params, err := chatParams(c.endpoint.model, req)
	if err != nil {
		return Reply{}, &Error{Message: "build the request to the model: " + err.Error(), Err: err}
	}
	reply := &chatReply{endpoint: c.endpoint, stream: stream}
	err = c.endpoint.stream(ctx, chatRoute, params, reply.handle)
	switch {
	case reply.finished && ctx.Err() == nil:
		// What breaks after the finish reason costs at most the usage.
		return reply.result(), nil
	case err != nil:
		return Reply{}, err
	}
	return Reply{}, c.endpoint.cutShort(errUnfinished)
}
