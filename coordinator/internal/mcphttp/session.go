package mcphttp

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/berth/berth/coordinator/internal/apitypes"
	"github.com/berth/berth/coordinator/internal/session"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/id"
)

const (
	sessionHeader = "Mcp-Session-Id"

	// unusedLife is how long a token waits for its first call. It bounds what is
	// stored for clients that leave without a word.
	unusedLife = 7 * 24 * time.Hour
)

var (
	errNoSession    = fault.Invalid.Errorf("send the %s that initialize gave, or use /mcp?session=ID", sessionHeader)
	errUnknownToken = fault.NotFound.Errorf("there is no such MCP session; initialize another")
)

// A target is where a request's scripts run.
type target struct {
	tenant  string
	session string // an existing one, from the URL

	// token is the MCP session id, and the id of the session that its first
	// call creates. A client that only lists the tools never has one made.
	token string
}

func unusedKey(ref session.Ref) string { return ref.Tenant + "." + ref.Session }

// made names the session that the target's token stands for.
func (t target) made() session.Ref { return session.Ref{Tenant: t.tenant, Session: t.token} }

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
		return t, errUnknownToken
	case query.Has("session"):
		_, err := h.service.Get(r.Context(), session.Ref{Tenant: t.tenant, Session: t.session})
		return t, err
	}
	return t, nil
}

// begin gives a client a new token.
func (h *handler) begin(ctx context.Context, w http.ResponseWriter, t target) error {
	if t.token = tokenOf(t.tenant, id.New()); t.session == "" {
		if _, err := h.unused.Create(ctx, unusedKey(t.made()), struct{}{}); err != nil {
			return err
		}
	}
	w.Header().Set(sessionHeader, t.token)
	return nil
}

// find refuses a token that neither waits for its session nor has one. It looks
// in that order, since the wait ends only after the session is made.
func (h *handler) find(ctx context.Context, t target) (unused bool, err error) {
	if _, err := h.unused.Get(ctx, unusedKey(t.made())); !errors.Is(err, fault.NotFound) {
		return err == nil, err
	}
	if _, err = h.service.Get(ctx, t.made()); errors.Is(err, fault.NotFound) {
		err = errUnknownToken
	}
	return false, err
}

// open returns the target's session, which it creates on the token's first call.
func (h *handler) open(ctx context.Context, t target) (session.Ref, error) {
	switch {
	case t.session != "":
		return session.Ref{Tenant: t.tenant, Session: t.session}, nil
	case t.token == "":
		return session.Ref{}, errNoSession
	}
	ref := t.made()
	if unused, err := h.find(ctx, t); !unused {
		return ref, err
	}
	// The request's id becomes the session's, so first calls that race make one.
	if _, err := h.service.Create(ctx, t.tenant, apitypes.NewSession{}, t.token); err != nil {
		return ref, err
	}
	return ref, h.unused.Delete(ctx, unusedKey(ref))
}

// end ends the target's token, and deletes the session that was made for it, if one was.
func (h *handler) end(ctx context.Context, t target) error {
	switch {
	case t.session != "":
		return nil
	case t.token == "":
		return errNoSession
	}
	if err := h.unused.Delete(ctx, unusedKey(t.made())); err != nil {
		return err
	}
	if err := h.service.Delete(ctx, t.made()); !errors.Is(err, fault.NotFound) {
		return err
	}
	return nil
}

// purge forgets the tokens of a tenant or a session that is deleted. A session
// still has one if its first call was cut short.
func (h *handler) purge(ctx context.Context, ref session.Ref) error {
	if ref.Session != "" {
		return h.unused.Delete(ctx, unusedKey(ref))
	}
	return h.unused.DeletePrefix(ctx, unusedKey(ref))
}
