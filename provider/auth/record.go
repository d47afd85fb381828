package auth

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strings"
	"time"
)

// A record is a stored log-in.
type record struct {
	AccessToken  string    `json:"access_token"`
	RefreshToken string    `json:"refresh_token,omitempty"`
	Account      string    `json:"account,omitempty"`
	Expires      time.Time `json:"expires,omitzero"`
	AuthURL      string    `json:"auth_url,omitempty"`
	ClientID     string    `json:"client_id,omitempty"`
}

func (r record) expiresWithin(d time.Duration) bool {
	return !r.Expires.IsZero() && time.Until(r.Expires) <= d
}

// renewed returns r with the tokens of an answer. A refresh token or an
// account that the answer lacks is kept.
func (r record) renewed(a answer) (record, error) {
	token, err := ParseToken(a.AccessToken)
	if err != nil {
		return record{}, fmt.Errorf("%s sent no usable token: %w", r.AuthURL, err)
	}
	access := readClaims(token)
	r.AccessToken, r.RefreshToken = token, cmp.Or(a.RefreshToken, r.RefreshToken)
	r.Account = cmp.Or(readClaims(a.IDToken).account(), access.account(), r.Account)
	switch {
	case a.ExpiresIn > 0:
		r.Expires = time.Now().Add(time.Duration(a.ExpiresIn))
	case access.Expires > 0:
		r.Expires = time.Unix(int64(access.Expires), 0)
	default:
		r.Expires = time.Time{}
	}
	return r, nil
}

// claims are what Berth reads from a JWT. They are hints for the client, so
// the signature is left for the service to check.
type claims struct {
	Expires uint32 `json:"exp"`
	Account string `json:"chatgpt_account_id"`
	OpenAI  struct {
		Account string `json:"chatgpt_account_id"`
	} `json:"https://api.openai.com/auth"`
}

// readClaims returns as much as can be read, since a token need not be a JWT.
func readClaims(token string) (c claims) {
	if parts := strings.Split(token, "."); len(parts) == 3 {
		payload, _ := base64.RawURLEncoding.DecodeString(strings.TrimRight(parts[1], "="))
		_ = json.Unmarshal(payload, &c)
	}
	return c
}

// account returns the account's id, if it is fit for a header.
func (c claims) account() string {
	if account := cmp.Or(c.Account, c.OpenAI.Account); isWord(account) {
		return account
	}
	return ""
}
