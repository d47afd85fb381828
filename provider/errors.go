package provider

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"regexp"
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
	advice, permanent := e.diagnose(status, f)
	transient := status >= http.StatusInternalServerError && status != http.StatusNotImplemented ||
		status == http.StatusRequestTimeout || status == http.StatusConflict ||
		status == http.StatusTooEarly || status == http.StatusTooManyRequests
	what := strings.TrimSpace(fmt.Sprintf("answered %d %s", status, http.StatusText(status)))
	return &Error{
		Message:    e.describe(what, f, advice),
		Status:     status,
		Temporary:  transient && !permanent,
		Overflow:   f.overflows(status) || e.embeds && f.refusesBatch(status),
		RetryAfter: retryAfter(res.Header, time.Now()),
		refuses:    refusedFeatures(status, f),
	}
}

// streamError describes an error that came inside a successful response.
func (e *endpoint) streamError(body []byte) *Error {
	f := parseFault(body)
	advice, permanent := e.diagnose(0, f)
	return &Error{Message: e.describe("reported an error", f, advice), Temporary: !permanent, Overflow: f.overflows(0), RetryAfter: f.wait()}
}

// diagnose recognises the faults that a retry won't fix, and returns advice for them.
func (e *endpoint) diagnose(status int, f fault) (advice string, permanent bool) {
	if f.overflows(status) {
		return e.settingNames().input + " is too long for this model", true
	}
	if status >= http.StatusInternalServerError {
		f.text = "" // The text of a server error is too unreliable to treat the failure as permanent.
	}
	denied := status == http.StatusUnauthorized || status == http.StatusForbidden
	switch {
	case f.matches(planSpent) && f.resetsAt > 0:
		return "the subscription's allowance is spent until " +
			time.Unix(f.resetsAt, 0).UTC().Format("2006-01-02 15:04 MST"), true
	case f.matches(planSpent):
		return "the subscription has no allowance left for this", true
	case denied && f.matches(modelUnknown):
		return fmt.Sprintf("%s, and check that it may use %s %q", e.keyAdvice(), e.settingNames().model, e.model), true
	case (denied || f.matches(keyRefused)) && e.key == "":
		return "no key was sent: set " + e.settingNames().key, true
	case denied || f.matches(keyRefused):
		return e.keyAdvice(), true
	case status == http.StatusPaymentRequired || f.matches(quotaSpent):
		return "the account's quota is spent: check its billing", true
	case f.matches(modelUnknown):
		return fmt.Sprintf("check %s, which is %q", e.settingNames().model, e.model), true
	case f.matches(promptRefused):
		return "the service refuses this prompt", true
	case f.refusesEffortLevel():
		return fmt.Sprintf("check --reasoning-effort, which is %q", e.effort), true
	case status == http.StatusNotFound && strings.Contains(f.text, e.model):
		return fmt.Sprintf("check %s, which is %q, and %s", e.settingNames().model, e.model, e.settingNames().url), true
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
	return "check " + e.settingNames().key
}

func (e *endpoint) urlAdvice() string {
	if e.hasLogin {
		return "check --base-url, whose default is " + e.baseURL
	}
	return "check " + e.settingNames().url + ", which usually ends in /v1"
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
	permanent := untrusted || isDNS && dns.IsNotFound || errors.Is(err, http.ErrSchemeMismatch)
	return &Error{
		Message: e.describe("gave no answer", fault{text: err.Error()},
			"check "+e.settingNames().url+", and that the service is running"),
		Temporary: !permanent,
		Err:       err,
	}
}

// cutShort describes a reply that broke off or became unreadable before it was complete.
func (e *endpoint) cutShort(err error) *Error {
	return &Error{Message: e.describe("broke off its reply", fault{text: err.Error()}, ""), Temporary: true, Err: err}
}

// notAnAPI describes a successful response that is not from a model API.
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

// quote prepares a service's text for an error message: one short line, with the key removed.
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

// Services have no common codes for these faults, so their messages are matched too.
var (
	quotaSpent     = regexp.MustCompile(`(?i)insufficient_quota|billing_hard_limit|credit balance is too low`)
	keyRefused     = regexp.MustCompile(`(?i)invalid_api_key|authentication_error|(invalid|incorrect) api key|api key not valid`)
	planSpent      = regexp.MustCompile(`(?i)usage_limit_reached|usage_not_included|\bquota_exceeded`)
	promptRefused  = regexp.MustCompile(`(?i)invalid_prompt`)
	waitAsked      = regexp.MustCompile(`(?i)try again in ((?:[\d.]+(?:ms|s|m|h))+)\b`)
	contextTooLong = regexp.MustCompile(`(?i)context_(length|window)_exceeded|max_prompt_tokens_exceeded|exceed_context_size|` +
		`maximum (context|prompt) length|(prompt|input) (is )?too long|too large for model with|reduce the length of the messages|` +
		`(exceed(s|ed)?|greater than|longer than) (the |this )?(model's |available |max(imum)? )*(context[ _](window|length|size|limit)|model length|token limit)|` +
		`context (window|length|size) (has been |is |was )?exceed|(input|prompt) token count.* exceeds|exceeded model token limit`)
	modelUnknown = regexp.MustCompile(`(?i)model_not_(found|supported)|unsupported_api_for_model|(unknown|invalid|no such|not a valid|unsupported) model|` +
		`\bmodel:?( \S+)? (is |was )?(not found|does not exist|not supported when)`)
)

// A fault is a failure as the service describes it in a response body.
type fault struct {
	text     string // for people
	codes    string // for programs
	resetsAt int64  // when a subscription's allowance returns, in Unix time, or 0
}

// parseFault reads the error formats in common use, and takes any other body
// but a web page as its own message.
func parseFault(body []byte) fault {
	type fields struct {
		Message  json.RawMessage `json:"message"`
		Detail   json.RawMessage `json:"detail"`
		Type     json.RawMessage `json:"type"`
		Code     json.RawMessage `json:"code"`
		Param    json.RawMessage `json:"param"`
		ResetsAt json.RawMessage `json:"resets_at"`
	}
	var outer struct {
		fields
		Error json.RawMessage `json:"error"`
	}
	whole := strings.TrimSpace(string(body))
	if strings.HasPrefix(whole, "<") {
		return fault{}
	}
	if json.Unmarshal([]byte(strings.Trim(whole, "[]")), &outer) != nil {
		return fault{text: whole}
	}
	f := outer.fields
	_ = json.Unmarshal(outer.Error, &f)                           // when it is no object, it is the text
	resetsAt, _ := strconv.ParseInt(jsonText(f.ResetsAt), 10, 64) // most faults have none
	return fault{
		text:     cmp.Or(jsonText(f.Message), jsonText(f.Detail), jsonText(outer.Error), whole),
		codes:    jsonText(f.Type) + " " + jsonText(f.Code) + " " + jsonText(f.Param),
		resetsAt: resetsAt,
	}
}

func (f fault) matches(pattern *regexp.Regexp) bool {
	return pattern.MatchString(f.codes) || pattern.MatchString(plain.Head(f.text, maxErrorBody))
}

// overflows reports whether the request was too long. It excludes rate limits, whose messages also
// mention tokens and limits, but which are temporary.
func (f fault) overflows(status int) bool {
	if status == http.StatusTooManyRequests || strings.Contains(f.codes, "rate_limit") {
		f.text = ""
	}
	return status == http.StatusRequestEntityTooLarge || f.matches(contextTooLong)
}

// wait returns the pause that the text asks for, or 0. A stream has no other way to ask.
func (f fault) wait() time.Duration {
	match := waitAsked.FindStringSubmatch(plain.Head(f.text, maxErrorBody))
	if match == nil {
		return 0
	}
	d, _ := time.ParseDuration(match[1]) // 0 if it is malformed
	return min(d, maxRetryAfter)
}
