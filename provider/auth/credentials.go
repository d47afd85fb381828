package auth

import (
	"context"
	"fmt"
	"net/url"
	"time"
)

// refreshMargin is how long before it expires a token is replaced.
const refreshMargin = 2 * time.Minute

// Credentials give out the token of a stored log-in. They follow the store, so
// they see another process's refresh, log-in or log-out. They are safe for
// concurrent use.
type Credentials struct {
	store   Store
	service Service
}

// Credentials returns a service's log-in, or an error that says how to make
// one. It makes no request.
func (s Store) Credentials(service Service) (*Credentials, error) {
	if err := service.check(); err != nil {
		return nil, err
	}
	if _, err := s.load(service); err != nil {
		return nil, err
	}
	return &Credentials{s, service}, nil
}

// Token returns a bearer token, and the id of its account if the service has
// those. rejected is a token that the service has just refused, or empty. The
// log-in is refreshed when its token is that one, or is about to expire.
//
// A refresh token works once. So one caller at a time refreshes, among all
// processes, and a refresh that has begun is finished and saved even if ctx
// ends, which takes 30 seconds at most. No failure erases the log-in.
func (c *Credentials) Token(ctx context.Context, rejected string) (token, account string, err error) {
	login, err := c.store.load(c.service)
	if err == nil && (login.AccessToken == rejected || login.expiresWithin(refreshMargin)) {
		login, err = c.replace(ctx, login, rejected)
	}
	if err != nil {
		return "", "", err
	}
	return login.AccessToken, login.Account, nil
}

// replace returns a log-in to use in place of stale.
func (c *Credentials) replace(ctx context.Context, stale record, rejected string) (record, error) {
	lock, err := c.store.lock(ctx, c.service)
	if err != nil {
		return record{}, err
	}
	defer lock.Close()
	login, err := c.store.load(c.service)
	if err != nil {
		return record{}, err
	}
	usable := login.AccessToken != rejected && !login.expiresWithin(0)
	switch {
	case usable && (login.AccessToken != stale.AccessToken || login.RefreshToken == ""):
		return login, nil // another caller was first, or this is the last token
	case login.RefreshToken == "":
		return record{}, c.service.needsLogin(fmt.Errorf("the %s token has expired or was refused", c.service))
	}

	fresh, err := c.refresh(context.WithoutCancel(ctx), login)
	switch {
	case ctx.Err() != nil:
		return record{}, ctx.Err()
	case isTemporary(err) && usable:
		return login, nil
	}
	return fresh, err
}

// refresh spends the refresh token, and saves what it bought.
func (c *Credentials) refresh(ctx context.Context, login record) (record, error) {
	// Find a full or read-only disk while the token is still unspent.
	if err := c.store.save(c.service, login); err != nil {
		return record{}, err
	}
	srv := &server{url: login.AuthURL, clientID: login.ClientID, secrets: []string{login.AccessToken, login.RefreshToken}}
	a, err := srv.postForm(ctx, protocols[c.service].tokenPath, url.Values{
		"grant_type": {"refresh_token"}, "refresh_token": {login.RefreshToken},
	})
	if err == nil {
		login, err = login.renewed(a)
	}
	if err != nil {
		if err = fmt.Errorf("refresh the %s log-in: %w", c.service, err); !isTemporary(err) {
			err = c.service.needsLogin(err)
		}
		return record{}, err
	}
	return login, c.store.save(c.service, login)
}
