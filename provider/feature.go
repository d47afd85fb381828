package provider

import (
	"net/http"
	"regexp"
)

// A feature is a set of the parts that a request can do without. No list says
// which models take which, so a client learns that from refusals.
type feature uint32

const (
	featureImages    feature = 1 << iota
	featureEffort            // Config.ReasoningEffort
	featureSummary           // asking for summaries of reasoning
	featureEncrypted         // asking for encrypted reasoning
	featureReplay            // sending it back; a refusal is about one history, not the model
)

// refusals are tried in order, the most specific first.
var refusals = []struct {
	words    *regexp.Regexp
	features feature
}{
	{regexp.MustCompile(`(?i)invalid_encrypted_content|encrypted content .*could not be|of type 'reasoning'|required 'reasoning' item`), featureReplay},
	{regexp.MustCompile(`(?i)encrypted.content|'include'`), featureEncrypted | featureReplay},
	{regexp.MustCompile(`(?i)reasoning.summar`), featureSummary},
	{regexp.MustCompile(`(?i)reasoning.?effort|not support thinking`), featureEffort},
	{regexp.MustCompile(`(?i)\breasoning\b`), featureEffort | featureSummary},
}

var (
	// imagesUnsupported matches local servers that report a text-only model as
	// their own failure.
	imagesUnsupported = regexp.MustCompile(`(?i)image input`)

	effortNamed  = regexp.MustCompile(`(?i)reasoning.?effort`)
	valueRefused = regexp.MustCompile(`(?i)(unsupported|invalid).value|supported values`)
)

// refusesEffortLevel reports that the model reasons, but not at the level asked
// for. That is for the user to settle.
func (f fault) refusesEffortLevel() bool { return f.matches(effortNamed) && f.matches(valueRefused) }

// refusedFeatures returns the features that a response names as its cause.
func refusedFeatures(status int, f fault) feature {
	if status != http.StatusBadRequest && status != http.StatusUnprocessableEntity || f.refusesEffortLevel() {
		return 0
	}
	for _, refusal := range refusals {
		if f.matches(refusal.words) {
			return refusal.features
		}
	}
	return 0
}

// suspect returns those of the features sent that could be the cause of e.
// Services word a refusal of images too variously to tell it for sure.
func (e *Error) suspect(sent feature) feature {
	switch {
	case e.Overflow && e.Status != http.StatusRequestEntityTooLarge:
		return 0
	case e.refuses&sent != 0:
		return e.refuses & sent
	case e.refuses&featureEffort != 0 && sent&featureSummary != 0:
		return featureSummary // a service may name the effort for any reasoning parameter
	case e.Status == http.StatusUnauthorized, e.Status == http.StatusPaymentRequired, e.Status == http.StatusTooManyRequests:
		return 0
	case e.Status >= http.StatusInternalServerError && !imagesUnsupported.MatchString(e.Message):
		return 0
	case e.Status >= http.StatusInternalServerError, e.Status >= http.StatusBadRequest && !e.Temporary:
		return sent & featureImages
	}
	return 0
}
