package provider

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/berth/berth/internal/plain"
)

const (
	maxQuote      = 600 // bytes of a service's words in a message
	maxRetryAfter = 24 * time.Hour

	// minSecret is the length of the shortest key that is hidden. Shorter ones
	// are placeholders such as "none" or "ollama", and also ordinary words.
	minSecret = 7
)

var errUnfinished = errors.New("the stream ended before the model finished")

// statusError describes a response whose status is not a success.
func (e *endpoint) statusError(res *http.Response, body []byte) *Error {
	status, f := res.StatusCode, parseFault(body)
	if to, err := res.Location(); err == nil {
		f = fault{text: "it redirects to " + publicURL(to)}
	}
	advice, lasting := e.diagnose(status, f)
	transient := status >= http.StatusInternalServerError && status != http.StatusNotImplemented ||
		status == http.StatusRequestTimeout || status == http.StatusConflict ||
		status == http.StatusTooEarly || status == http.StatusTooManyRequests
	what := strings.TrimSpace(fmt.Sprintf("answered %d %s", status, http.StatusText(status)))
	return &Error{
		Message:    e.describe(what, f, advice),
		Status:     status,
		Temporary:  transient && !lasting,
		Overflow:   f.overflows(status) || e.embeds && f.refusesBatch(status),
		RetryAfter: retryAfter(res.Header, time.Now()),
		refuses:    refusedFeatures(status, f),
	}
}

// streamError describes an error that came inside a successful response.
func (e *endpoint) streamError(body []byte) *Error {
	f := parseFault(body)
	advice, lasting := e.diagnose(0, f)
	return &Error{Message: e.describe("reported an error", f, advice), Temporary: !lasting, Overflow: f.overflows(0), RetryAfter: f.wait()}
}

// diagnose recognises the faults that waiting won't cure, and says what will.
func (e *endpoint) diagnose(status int, f fault) (advice string, lasting bool) {
	if f.overflows(status) {
		return e.terms().input + " is too long for this model", true
	}
	if status >= http.StatusInternalServerError {
		f.text = "" // a failing server's words are too loose to give up on
	}
	denied := status == http.StatusUnauthorized || status == http.StatusForbidden
	switch {
	case f.matches(planSpent) && f.resetsAt > 0:
		return "the subscription's allowance is spent until " + time.Unix(f.resetsAt, 0).UTC().Format("2006-01-02 15:04 MST"), true
	case f.matches(planSpent):
		return "the subscription has no allowance left for this", true
	case denied && f.matches(modelUnknown):
		return fmt.Sprintf("%s, and check that it may use %s %q", e.keyAdvice(), e.terms().model, e.model), true
	case (denied || f.matches(keyRefused)) && e.key == "":
		return "no key was sent: set " + e.terms().key, true
	case denied || f.matches(keyRefused):
		return e.keyAdvice(), true
	case status == http.StatusPaymentRequired || f.matches(quotaSpent):
		return "the account's quota is spent: check its billing", true
	case f.matches(modelUnknown):
		return fmt.Sprintf("check %s, which is %q", e.terms().model, e.model), true
	case f.matches(promptRefused):
		return "the service refuses this prompt", true
	case f.refusesEffortLevel():
		return fmt.Sprintf("check --reasoning-effort, which is %q", e.effort), true
	case status == http.StatusNotFound && strings.Contains(f.text, e.model):
		return fmt.Sprintf("check %s, which is %q, and %s", e.terms().model, e.model, e.terms().url), true
	case status == http.StatusNotFound, status == http.StatusMethodNotAllowed, status == http.StatusNotImplemented,
		status >= http.StatusMultipleChoices && status < http.StatusBadRequest:
		return e.urlAdvice(), true
	}
	return "", false
}

func (e *endpoint) keyAdvice() string {
	if e.hasLogin {
		return "run `coordinator login " + e.name + "`"
	}
	return "check " + e.terms().key
}

func (e *endpoint) urlAdvice() string {
	if e.hasLogin {
		return "check --base-url, whose default is " + e.baseURL
	}
	return "check " + e.terms().url + ", which usually ends in /v1"
}

func (e *endpoint) describe(what string, f fault, advice string) string {
	message := e.where + " " + what
	if text := e.quote(f.text); text != "" {
		message += ": " + text
	}
	if advice != "" {
		message += " (" + advice + ")"
	}
	return message
}

// transportError describes a connection that could not be made, or that broke.
func (e *endpoint) transportError(err error) *Error {
	request, unanswered := errors.AsType[*url.Error](err)
	if !unanswered {
		return e.cutShort(err)
	}
	err = request.Err // the wrapper quotes the URL's query, which may hold a key
	dns, isDNS := errors.AsType[*net.DNSError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	lasting := untrusted || isDNS && dns.IsNotFound || errors.Is(err, http.ErrSchemeMismatch)
	return &Error{
		Message:   e.describe("gave no answer", fault{text: err.Error()}, "check "+e.terms().url+", and that the service is running"),
		Temporary: !lasting,
		Err:       err,
	}
}

// cutShort describes a reply that stopped making sense before it was whole.
func (e *endpoint) cutShort(err error) *Error {
	return &Error{Message: e.describe("broke off its reply", fault{text: err.Error()}, ""), Temporary: true, Err: err}
}

// notAnAPI describes a successful response that no model wrote.
func (e *endpoint) notAnAPI(got string) *Error {
	return &Error{Message: fmt.Sprintf("%s answered with %s, not a model's reply (%s)", e.where, got, e.urlAdvice())}
}

func (e *endpoint) unreadable(err error) *Error {
	return e.cutShort(fmt.Errorf("unreadable event: %w", err))
}

func (e *endpoint) filtered() *Error {
	return &Error{Message: e.where + " stopped the reply with its content filter"}
}

func endedEarly(ctx context.Context) *Error {
	return &Error{Message: "the request to the model ended early: " + ctx.Err().Error(), Err: ctx.Err()}
}

func tooManyCalls() *Error {
	return &Error{Message: fmt.Sprintf("the model's reply is over the limit of %d tool calls", maxCalls)}
}

func tooLarge() *Error {
	return &Error{Message: fmt.Sprintf("the model's reply is over the limit of %d MiB", maxReply>>20)}
}

// quote makes a service's words fit for a message: one short line, with no key.
func (e *endpoint) quote(text string) string {
	text = strings.TrimSpace(plain.Line(text))
	if len(e.key) >= minSecret {
		text = strings.ReplaceAll(text, e.key, "[key]")
	}
	if len(text) > maxQuote {
		return plain.Head(text, maxQuote) + "…"
	}
	return text
}

// retryAfter returns the wait that header asks for, or 0. A date is read against
// the service's own clock where it gives one.
func retryAfter(header http.Header, now time.Time) time.Duration {
	bounded := func(nanoseconds float64) time.Duration {
		return time.Duration(min(nanoseconds, float64(maxRetryAfter)))
	}
	if n, err := strconv.ParseFloat(header.Get("Retry-After-Ms"), 64); err == nil && n >= 0 {
		return bounded(n * float64(time.Millisecond))
	}
	if n, err := strconv.ParseFloat(header.Get("Retry-After"), 64); err == nil && n >= 0 {
		return bounded(n * float64(time.Second))
	}
	then, err := http.ParseTime(header.Get("Retry-After"))
	if err != nil {
		return 0
	}
	if date, err := http.ParseTime(header.Get("Date")); err == nil {
		now = date
	}
	return min(max(then.Sub(now), 0), maxRetryAfter)
}
