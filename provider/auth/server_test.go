package auth

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode"
)

// FuzzAnswer checks that no answer of an authorization server yields a log-in that is unsafe in a header.
func FuzzAnswer(f *testing.F) {
	f.Add([]byte(`{"access_token":"a.eyJleHAiOjF9.c","refresh_token":"r","id_token":"a.e30.c","expires_in":"60"}`))
	f.Add([]byte(`{"error":{"code":"refresh_token_reused","message":"m"},"interval":1e99}`))
	f.Add([]byte(`{"error":"slow_down","access_token":"a\r\nb"}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		var a answer
		if json.Unmarshal(body, &a) != nil {
			return
		}
		login, err := record{}.renewed(a)
		if err == nil && (login.AccessToken == "" || strings.ContainsFunc(login.AccessToken+login.Account, unicode.IsControl)) {
			t.Errorf("got %+v", login)
		}
	})
}
