package egress

import (
	"compress/gzip"
	"encoding/base64"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/berth/berth/internal/protocol"
)

var errOpaque = errors.New("the response is in an encoding or protocol that can't be checked for the secret")

// reflects reports whether r asks for an answer that can't be kept free of secrets.
func reflects(r *http.Request) bool {
	_, upgrade := r.Header["Upgrade"]
	return upgrade || slices.Contains([]string{http.MethodTrace, "TRACK", http.MethodConnect}, strings.ToUpper(r.Method))
}

// An exchange puts a site's secrets into one request, and takes them out of
// its response.
type exchange struct {
	site   *site
	hidden swaps // the site's, and the Basic credentials that were sent
}

func (s *site) newExchange() *exchange { return &exchange{site: s, hidden: s.conceal} }

// reveal replaces placeholders in a request's header.
func (e *exchange) reveal(h http.Header) {
	for name, secrets := range e.site.reveal {
		if values := h[name]; len(values) > 0 {
			// Only the first, so that a client can't multiply the work.
			values[0] = e.substitute(values[0], secrets)
		}
	}
	// Compressed or in slices, a secret would pass unrecognised.
	h.Set("Accept-Encoding", "identity")
	for _, name := range []string{"Range", "If-Range", "Request-Range"} {
		h.Del(name)
	}
}

func (e *exchange) substitute(value string, secrets swaps) string {
	if scheme, token, _ := strings.Cut(value, " "); strings.EqualFold(scheme, "Basic") {
		token = strings.TrimSpace(token)
		if pair, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(token, "=")); err == nil {
			if revealed := secrets.replace(string(pair)); revealed != string(pair) {
				sent := base64.StdEncoding.EncodeToString([]byte(revealed))
				e.hidden = e.hidden.with(sent, token)
				return scheme + " " + sent
			}
		}
	}
	return secrets.replace(value)
}

// conceal puts placeholders back in res, or fails with errOpaque.
func (e *exchange) conceal(res *http.Response, out *outbound) error {
	if res.StatusCode == http.StatusSwitchingProtocols {
		return errOpaque
	}
	if res.Body != http.NoBody {
		body, err := decode(res, out)
		if err != nil {
			return err
		}
		raw := res.Body
		res.Body = concealedBody{newSwapReader(body, e.hidden), func() error {
			defer func() { e.concealHeader(res.Trailer) }() // complete only now
			return raw.Close()
		}}
		res.ContentLength = -1
		res.Header.Del("Content-Length")
	}
	res.Header.Del("Accept-Ranges")
	e.concealHeader(res.Header)
	e.concealHeader(res.Trailer)
	return nil
}

func decode(res *http.Response, out *outbound) (io.Reader, error) {
	encoding := strings.ToLower(strings.Join(res.Header.Values("Content-Encoding"), ","))
	res.Header.Del("Content-Encoding")
	switch encoding {
	case "", "identity":
		return res.Body, nil
	case "gzip", "x-gzip":
		r, err := gzip.NewReader(res.Body)
		return inflated{out, r}, err
	}
	return nil, errOpaque
}

func (e *exchange) concealHeader(h http.Header) {
	h.Del(protocol.RefusalHeader)
	for name, values := range h {
		for i, value := range values {
			values[i] = e.hidden.replace(value)
		}
		// Parsing has changed the case of names.
		lower := strings.ToLower(name)
		if slices.ContainsFunc(e.hidden, func(s swap) bool { return strings.Contains(lower, strings.ToLower(string(s.from))) }) {
			delete(h, name)
		}
	}
}

type concealedBody struct {
	io.Reader
	close func() error
}

func (b concealedBody) Close() error { return b.close() }
