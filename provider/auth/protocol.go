package auth

import (
	"context"
	"net/http"
	"net/url"
)

// A protocol is what differs between the services' device flows.
type protocol struct {
	authURL, clientID string // the defaults
	devicePath        string // the page for the code, unless the server names one
	tokenPath         string

	// start asks for a code.
	start func(context.Context, *server) (answer, error)

	// poll asks once whether the user has entered the code that start got.
	poll func(ctx context.Context, s *server, device answer) (answer, error)

	// pending reports that a refused poll only means "not yet".
	pending func(answer) bool

	// redeem, unless nil, trades a successful poll for tokens.
	redeem func(ctx context.Context, s *server, grant answer) (answer, error)
}

const (
	codexTokenPath  = "/oauth/token"
	githubTokenPath = "/login/oauth/access_token"
)

var protocols = map[Service]protocol{
	Codex: {
		authURL:    "https://auth.openai.com",
		clientID:   "app_EMoamEEZ73f0CkXaXp7hrann", // Codex's own, which is public
		devicePath: "/codex/device",
		tokenPath:  codexTokenPath,
		start: func(ctx context.Context, s *server) (answer, error) {
			return s.postJSON(ctx, "/api/accounts/deviceauth/usercode", map[string]string{"client_id": s.clientID})
		},
		poll: func(ctx context.Context, s *server, device answer) (answer, error) {
			return s.postJSON(ctx, "/api/accounts/deviceauth/token", map[string]string{
				"device_auth_id": device.DeviceAuthID, "user_code": device.UserCode,
			})
		},
		pending: func(a answer) bool { return a.status == http.StatusForbidden || a.status == http.StatusNotFound },
		redeem: func(ctx context.Context, s *server, grant answer) (answer, error) {
			return s.postForm(ctx, codexTokenPath, url.Values{
				"grant_type":    {"authorization_code"},
				"code":          {grant.AuthorizationCode},
				"code_verifier": {grant.CodeVerifier},
				"redirect_uri":  {s.url + "/deviceauth/callback"},
			})
		},
	},
	Copilot: {
		authURL:    "https://github.com",
		devicePath: "/login/device",
		tokenPath:  githubTokenPath,
		start: func(ctx context.Context, s *server) (answer, error) {
			return s.postForm(ctx, "/login/device/code", url.Values{"scope": {"read:user"}})
		},
		poll: func(ctx context.Context, s *server, device answer) (answer, error) {
			return s.postForm(ctx, githubTokenPath, url.Values{
				"grant_type":  {"urn:ietf:params:oauth:grant-type:device_code"},
				"device_code": {device.DeviceCode},
			})
		},
		pending: func(a answer) bool { return a.Error.Code == "authorization_pending" },
	},
}
