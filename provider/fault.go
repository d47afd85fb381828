package provider

import (
	"cmp"
	"encoding/json"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/berth/berth/internal/plain"
)

// Services agree on no codes for these faults, so their words count too.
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

// A fault is a service's own account of a failure.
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

// overflows reports whether the request was too long. A rate limit also speaks
// of tokens and limits, and passes by itself.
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
