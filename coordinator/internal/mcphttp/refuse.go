package mcphttp

import (
	"context"
	"errors"
	"log/slog"
	"net/http"

	"github.com/berth/berth/coordinator/internal/hosting"
	"github.com/berth/berth/internal/fault"
)

// statuses are for the refusals that come before the protocol. Once a call has
// begun, an error is its result, which the client's model can read.
var statuses = map[fault.Kind]int{
	fault.Invalid:     http.StatusBadRequest,
	fault.Forbidden:   http.StatusForbidden,
	fault.NotFound:    http.StatusNotFound,
	fault.Conflict:    http.StatusConflict,
	fault.TooLarge:    http.StatusRequestEntityTooLarge,
	fault.Exhausted:   http.StatusTooManyRequests,
	fault.Unavailable: http.StatusServiceUnavailable,
	fault.Fenced:      http.StatusServiceUnavailable,
	fault.Internal:    http.StatusInternalServerError,
}

// A statusError is how the API refuses a body while it is being read.
type statusError interface {
	error
	GetStatus() int
}

// refuse answers in plain text, as the SDK does. The API makes a problem
// document of that.
func refuse(w http.ResponseWriter, r *http.Request, err error) {
	if refusal, ok := errors.AsType[statusError](err); ok {
		http.Error(w, refusal.Error(), refusal.GetStatus())
		return
	}
	told := public(r.Context(), err)
	http.Error(w, told.Message, statuses[told.Kind])
}

// public returns what a tenant may know of err, and logs the rest.
func public(ctx context.Context, err error) *fault.Error {
	told := fault.From(err)
	switch _, known := statuses[told.Kind]; {
	case known && told.Kind != fault.Internal:
		return told.Kind.Errorf("%s", hosting.ForTenant(told.Message))
	case ctx.Err() != nil:
		return fault.Unavailable.Errorf("the request was cancelled")
	}
	slog.ErrorContext(ctx, "an MCP request failed", "error", err)
	return fault.Internal.Errorf("the service failed, and its log says why")
}
