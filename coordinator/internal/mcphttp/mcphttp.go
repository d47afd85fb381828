// Package mcphttp owns /mcp: the execute tool over streamable HTTP, in a
// tenant's sessions. All that a request doesn't say of its session is in the
// store, so any coordinator can serve it, also after a restart.
package mcphttp

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/internal/apitypes"
	"github.com/berth/berth/coordinator/internal/hosting"
	"github.com/berth/berth/coordinator/internal/mcpexec"
	"github.com/berth/berth/coordinator/internal/store"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/size"
)

// firstSessionless is the version of the protocol that dropped session ids.
// Without one, nothing but the URL can tie a call to the files of the last.
const firstSessionless = "2026-07-28"

type handler struct {
	service  *hosting.Service
	unused   *store.Table[struct{}] // TENANT.TOKEN, from initialize until it has a session
	manual   string
	maxBody  int64
	tenant   func(*http.Request) string
	versions []string // those that have session ids
	calls    calls
}

// Handler returns the endpoint, for requests that are already authenticated.
// describe is from [coordinator.Describe], and tenant gives a caller's id. It
// must be called before the service starts.
func Handler(ctx context.Context, service *hosting.Service, s *store.Store, describe string, maxBody int64, tenant func(*http.Request) string) (http.Handler, error) {
	unused, err := store.OpenTable[struct{}](ctx, s, "mcp_unused", store.TableOptions{TTL: unusedLife})
	if err != nil {
		return nil, err
	}
	h := &handler{
		service: service, unused: unused, manual: describe, maxBody: maxBody, tenant: tenant,
		versions: slices.DeleteFunc(mcp.SupportedProtocolVersions(), func(v string) bool { return v >= firstSessionless }),
	}
	service.OnPurge(h.purge)
	return h, nil
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	target, err := h.target(r)
	switch {
	case err != nil:
	case r.Method == http.MethodPost:
		err = h.post(w, r, target)
	case r.Method == http.MethodDelete:
		if err = h.end(r.Context(), target); err == nil {
			w.WriteHeader(http.StatusNoContent)
		}
	default: // the server has nothing to say outside a call
		w.Header().Set("Allow", "POST, DELETE")
		http.Error(w, "/mcp takes POST and DELETE", http.StatusMethodNotAllowed)
	}
	if err != nil {
		refuse(w, r, err)
	}
}

// A message is as much of a JSON-RPC message as has to be known outside the SDK.
type message struct {
	ID     json.RawMessage `json:"id"`
	Method string          `json:"method"`
	Params struct {
		RequestID json.RawMessage `json:"requestId"`
	} `json:"params"`
}

// post does what concerns the session, and leaves the protocol to a server that
// lasts for this one request.
func (h *handler) post(w http.ResponseWriter, r *http.Request, t target) error {
	msg, err := h.peek(w, r)
	if err != nil {
		return err
	}
	if msg.Method == "initialize" {
		err = h.begin(r.Context(), w, t)
	} else if t.session == "" && t.token != "" {
		_, err = h.find(r.Context(), t)
	}
	if err != nil {
		return err
	}
	// The SDK would let a call outlive its request, though no stream is resumed here.
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	switch msg.Method {
	case "notifications/cancelled":
		h.calls.cancel(callKey{t, string(msg.Params.RequestID)})
	case "tools/call":
		if t.token == "" && t.session == "" {
			return errNoSession
		}
		defer h.calls.add(callKey{t, string(msg.ID)}, cancel)()
	}

	config := mcpexec.Config{
		Manual: h.manual,
		Execute: func(_ context.Context, call mcpexec.Call) (coordinator.Result, error) {
			return h.execute(ctx, t, call)
		},
	}
	if t.session == "" {
		config.Versions = h.versions
	}
	server := mcpexec.New(config)
	mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, &mcp.StreamableHTTPOptions{
		Stateless: true, MaxRequestBodyBytes: h.maxBody,
		// It would refuse a proxy on this machine, and a rebinding page has no key.
		DisableLocalhostProtection: true,
	}).ServeHTTP(w, r)
	return nil
}

// peek reads a request's message, and leaves its body to be read again.
func (h *handler) peek(w http.ResponseWriter, r *http.Request) (message, error) {
	var msg message
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, h.maxBody))
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return msg, fault.TooLarge.Errorf("the message is over %s", size.Format(h.maxBody))
	} else if err != nil {
		return msg, err
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	// The SDK judges JSON of another shape, such as a batch.
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(body, &msg)); ok {
		return msg, fault.Invalid.Errorf("the message is not valid JSON: %v", syntax)
	}
	return msg, nil
}

func (h *handler) execute(ctx context.Context, t target, call mcpexec.Call) (coordinator.Result, error) {
	ref, err := h.open(ctx, t)
	if err != nil {
		return coordinator.Result{}, public(ctx, err)
	}
	event, err := h.service.Execute(ctx, ref, apitypes.Script{Script: call.Script, Text: call.Text}, "")
	if err != nil {
		return coordinator.Result{}, public(ctx, err)
	}
	return event.Result, nil
}
