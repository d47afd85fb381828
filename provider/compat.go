package provider

import "context"

const (
	compatName = "compat"
	chatRoute  = "chat/completions"
)

// NewCompat returns a provider that streams Chat Completions from any service
// with an OpenAI-compatible API. It checks cfg, and makes no request.
func NewCompat(cfg Config) (Provider, error) {
	e, err := newEndpoint(cfg)
	if err != nil {
		return nil, err
	}
	return compat{e}, nil
}

type compat struct{ endpoint *endpoint }

func (c compat) Info() Info { return Info{Name: compatName, Model: c.endpoint.model} }

func (c compat) Complete(ctx context.Context, req Request, stream func(Delta)) (Reply, error) {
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
