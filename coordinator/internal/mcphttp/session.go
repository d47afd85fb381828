package mcphttp

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/berth/berth/coordinator/client"
	"github.com/berth/berth/coordinator/internal/hosting"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/id"
)

const sessionHeader = "Mcp-Session-Id"

var errNoSession = fault.Invalid.Errorf("send the %s that initialize gave, or use /mcp?session=ID", sessionHeader)

// A target is where a request's scripts run.
type target struct {
	tenant  string
	session string // an existing one, from the URL

	// token is the MCP session id, and the id of the session that its first
	// call creates. A client that only lists the tools never has one made.
	token string
}

// newToken returns an MCP session id that is recognisably the tenant's.
func newToken(tenant string) string { return tokenOf(tenant, id.New()) }

// tokenOf ends a nonce with a digest of it and the tenant. A client can
// therefore name neither another tenant's session, nor one that the API made.
func tokenOf(tenant, nonce string) string {
	return fmt.Sprintf("%s-%.8x", nonce, sha256.Sum256([]byte(tenant+"/"+nonce)))
}

// target reads what a request names, and refuses what is not the caller's.
func (h *handler) target(r *http.Request) (target, error) {
	query := r.URL.Query()
	t := target{tenant: h.tenant(r), session: query.Get("session"), token: r.Header.Get(sessionHeader)}
	nonce, _, _ := strings.Cut(t.token, "-")
	switch {
	case t.token != "" && (!id.Valid(t.token) || t.token != tokenOf(t.tenant, nonce)):
		return t, fault.NotFound.Errorf("there is no such MCP session; initialize another")
	case query.Has("session"):
		_, err := h.service.Get(r.Context(), hosting.Ref{Tenant: t.tenant, Session: t.session})
		return t, err
	}
	return t, nil
}

// open returns the target's session, which it creates if need be.
func (h *handler) open(ctx context.Context, t target) (hosting.Ref, error) {
	ref := hosting.Ref{Tenant: t.tenant, Session: cmp.Or(t.session, t.token)}
	switch {
	case t.session != "":
		return ref, nil
	case t.token == "":
		return ref, errNoSession
	}
	_, err := h.service.Get(ctx, ref)
	if errors.Is(err, fault.NotFound) {
		// The request's id becomes the session's, so first calls that race make one.
		_, err = h.service.Create(ctx, t.tenant, client.NewSession{}, t.token)
	}
	return ref, err
}

// end deletes the session that was made for the target, if one was.
func (h *handler) end(ctx context.Context, t target) error {
	switch {
	case t.session != "":
		return nil
	case t.token == "":
		return errNoSession
	}
	if err := h.service.Delete(ctx, hosting.Ref{Tenant: t.tenant, Session: t.token}); !errors.Is(err, fault.NotFound) {
		return err
	}
	return nil
}
