package api

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"net/http"
	"strings"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"
)

// A route says how requests reach one handler.
type route struct {
	pattern string // such as "GET /v1/sessions/{id}"
	name    string // the operation's id
	summary string
	access  access
	status  int // of success; by default 200 with a body, and 204 without
	retry   retry

	// maxBody bounds the request's body. The default is maxJSON.
	maxBody int64

	// streamed says that the handler passes the body on as it comes.
	streamed bool

	// takes and gives describe the bodies that the handler's types don't.
	takes, gives map[string]*huma.MediaType
}

// none is the input or the output of a handler that has none.
type none struct{}

// An answer is a handler's output with a JSON body.
type answer[T any] struct{ Body T }

func answerWith[T any](body T, err error) (*answer[T], error) {
	if err != nil {
		return nil, err
	}
	return &answer[T]{body}, nil
}

// listed makes a nil list an empty one, so that its JSON is not null.
func listed[T any](items []T) []T {
	if items == nil {
		return []T{}
	}
	return items
}

// add serves a route. huma validates I from the request, and documents I and O.
func add[I, O any](a *API, rt route, handle func(context.Context, *exchange, *I) (*O, error)) {
	op := operation(a.routes, rt)
	op.MaxBodyBytes, op.BodyReadTimeout = -1, -1 // the exchange has its own
	op.Middlewares = huma.Middlewares{func(hc huma.Context, next func(huma.Context)) {
		x := exchangeOf(hc.Context())
		a.guard(x, rt, func() error {
			if rt.streamed || hc.Operation().Method == http.MethodGet {
				next(hc)
				return nil
			}
			data, err := readJSON(x.body)
			if err != nil {
				return err
			}
			x.request.Body = io.NopCloser(bytes.NewReader(data))
			x.request.Header.Set("Content-Type", jsonType) // whatever curl -d says
			return a.once(x, rt, data, func(ctx context.Context) { next(huma.WithContext(hc, ctx)) })
		})
	}}
	huma.Register(a.routes, op, func(ctx context.Context, in *I) (*O, error) {
		x := exchangeOf(ctx)
		out, err := handle(ctx, x, in)
		if err != nil {
			return nil, x.explain(err)
		}
		return out, nil
	})
}

// mount serves a route with a handler that validates for itself.
func (a *API) mount(rt route, handler http.Handler) {
	a.mux.HandleFunc(rt.pattern, func(_ http.ResponseWriter, r *http.Request) {
		x := exchangeOf(r.Context())
		a.guard(x, rt, func() error {
			if handler.ServeHTTP(x, r); x.streaming {
				return nil
			}
			return x.body.failure // says more than the handler can
		})
	})
}

// guard calls serve if the caller may use the route now. It reads no body.
func (a *API) guard(x *exchange, rt route, serve func() error) {
	x.route = rt.pattern
	if err := a.admit(x, rt, serve); err != nil {
		x.refuse(err)
	}
}

func (a *API) admit(x *exchange, rt route, serve func() error) error {
	if rt.access == anyone {
		return serve()
	}
	if err := a.authenticate(x); err != nil {
		return err
	}
	use := requests
	if wantsStream(x.request) {
		use = streams
	}
	slot, err := a.limits.take(x.owner(), x.caller.Tenant.MaxRate, use)
	if err != nil {
		return err
	}
	defer slot.release()
	if err := a.authorize(x, rt.access); err != nil {
		return err
	}
	if err := x.body.bound(cmp.Or(rt.maxBody, maxJSON)); err != nil {
		return err
	}
	if !rt.streamed {
		x.body.charge = slot.charge
	}
	return serve()
}

// pathMux lets the last parameter of the routes for files hold slashes, for
// which OpenAPI has no notation.
type pathMux struct{ *http.ServeMux }

var _ humago.Mux = pathMux{}

func (m pathMux) HandleFunc(pattern string, handler func(http.ResponseWriter, *http.Request)) {
	if strings.HasSuffix(pattern, filePath) || strings.HasSuffix(pattern, artifactPath) {
		pattern = strings.TrimSuffix(pattern, "}") + "...}"
	}
	m.ServeMux.HandleFunc(pattern, handler)
}
