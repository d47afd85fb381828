package egress

import (
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"

	"github.com/berth/berth/internal/allow"
)

// minEncodedBytes is the shortest piece of base64 that is taken for a secret.
// Shorter ones turn up by chance.
const minEncodedBytes = 8

// unescapedRun matches characters that no common encoding changes, where there
// are too many to turn up by chance.
var unescapedRun = regexp.MustCompile(`[\w.-]{8,}`)

// A Secret is a value that the proxy puts in place of Placeholder, in requests
// to Host alone. Host must be on the allow list too.
type Secret struct {
	Placeholder, Value string

	// Host is a host, for HTTPS on port 443, or host:port. A port other than
	// 443 takes plain HTTP as well.
	Host string

	// Header may name a header to substitute in, besides Authorization.
	Header string
}

func (s Secret) check() error {
	if s.Placeholder == "" {
		return errors.New("it has no placeholder")
	}
	return allow.CheckSecret(s.Value, s.Header)
}

// forms returns the spellings in which a server may repeat the value.
func (s Secret) forms() []string {
	forms := []string{s.Value}
	if escaped := url.QueryEscape(s.Value); escaped != s.Value {
		forms = append(forms, escaped)
	}
	// Punctuation has too many spellings to list, in JSON, HTML and URLs, so the
	// stretches between it are hidden too.
	if runs := unescapedRun.FindAllString(s.Value, -1); len(runs) != 1 || runs[0] != s.Value {
		forms = append(forms, runs...)
	}
	// Within base64 the value has one of three alignments. Each form is the
	// run of characters that depend on the value alone.
	for offset := range 3 {
		encoded := base64.RawStdEncoding.EncodeToString(append(make([]byte, offset), s.Value...))
		if start, end := (offset*8+5)/6, (offset+len(s.Value))*8/6; end-start >= minEncodedBytes {
			forms = append(forms, encoded[start:end])
		}
	}
	return forms
}

// A site is a host and port whose requests the proxy reads, because it has
// secrets or because only one of its folders is allowed.
type site struct {
	folder  string           // if it is set, there are no secrets
	reveal  map[string]swaps // by the header's canonical name
	conceal swaps
	tls     *tls.Config
}

func newSites(secrets []Secret) (map[allow.Target]*site, error) {
	sites := map[allow.Target]*site{}
	for _, secret := range secrets {
		target, err := allow.ParseTarget(secret.Host, 443)
		if err == nil {
			err = secret.check()
		}
		if err != nil {
			return nil, fmt.Errorf("secret for %q: %w", secret.Host, err)
		}
		s := sites[target]
		if s == nil {
			s = &site{reveal: map[string]swaps{}}
			sites[target] = s
		}
		for _, name := range []string{"Authorization", http.CanonicalHeaderKey(secret.Header)} {
			if name != "" {
				s.reveal[name] = s.reveal[name].with(secret.Placeholder, secret.Value)
			}
		}
		for _, form := range secret.forms() {
			s.conceal = s.conceal.with(form, secret.Placeholder)
		}
	}
	return sites, nil
}

// takesPlain reports whether a site's secrets may be sent without TLS.
func takesPlain(target allow.Target) bool { return target.Port != 443 }
