package provider

import (
	"context"
	"errors"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"unicode"
)

// An api is a wire protocol: Chat Completions or Responses.
type api struct {
	route    string
	features feature // the optional parts that every request has

	// complete makes one request and reads its reply.
	complete func(ctx context.Context, a *attempt, stream func(Delta)) (Reply, error)
}

// A client is the [Provider] for every service.
type client struct {
	endpoint    endpoint
	credentials Credentials
	refused     atomic.Uint32 // the features that the model refused, and then answered without
	encoded     encodedHistories
}

// An attempt holds the state of one HTTP request to a model.
type attempt struct {
	Request
	endpoint // with this attempt's token as its key

	features feature // the optional parts to send
	account  string
	header   http.Header
	encoded  *encodedHistories
}

func newClient(s service, cfg Config) (Provider, error) {
	e, err := newEndpoint(s, cfg)
	if err != nil {
		return nil, err
	}
	return &client{endpoint: e, credentials: cfg.Credentials}, nil
}

func (c *client) Info() Info { return Info{Name: c.endpoint.name, Model: c.endpoint.model} }

func (c *client) Complete(ctx context.Context, req Request, stream func(Delta)) (Reply, error) {
	if err := req.check(); err != nil {
		return Reply{}, &Error{Message: "build the request to the model: " + err.Error(), Err: err}
	}
	if stream == nil {
		stream = func(Delta) {}
	}
	if !c.endpoint.keepsCallIDs {
		req.Messages = withPortableIDs(req.Messages)
	}
	wanted := c.features(req)
	a := attempt{Request: req, endpoint: c.endpoint, features: wanted &^ feature(c.refused.Load()), encoded: &c.encoded}
	if err := c.authorize(ctx, &a, ""); err != nil {
		return Reply{}, err
	}

	// Each retry drops a feature or uses the single token refresh, so the loop ends. Only an HTTP
	// error status causes a retry, so nothing is streamed twice.
	canRefresh := c.credentials != nil
	for {
		reply, err := a.send(ctx, stream)
		failure, failed := errors.AsType[*Error](err)
		switch {
		case !failed:
			c.refused.Or(uint32(wanted &^ a.features &^ featureReplay))
			return reply, err
		case failure.Status == http.StatusUnauthorized && canRefresh:
			canRefresh = false
			if err := c.authorize(ctx, &a, a.key); err != nil {
				return Reply{}, err
			}
		case failure.likelyRefused(a.features) != 0:
			a.features &^= failure.likelyRefused(a.features)
		default:
			return Reply{}, err
		}
	}
}

// features returns the optional parts that req calls for.
func (c *client) features(req Request) feature {
	features := c.endpoint.api.features
	if c.endpoint.effort != "" {
		features |= featureEffort
	}
	if slices.ContainsFunc(req.Messages, hasImages) {
		features |= featureImages
	}
	return features
}

// authorize gives a the log-in's token, if there is a log-in.
func (c *client) authorize(ctx context.Context, a *attempt, rejected string) error {
	if c.credentials == nil {
		return nil
	}
	type temporaryError interface {
		error
		Temporary() bool
	}
	token, account, err := c.credentials.Token(ctx, rejected)
	token, account = strings.TrimSpace(token), strings.TrimSpace(account)
	switch {
	case ctx.Err() != nil:
		return endedEarly(ctx)
	case err != nil:
		cause, ok := errors.AsType[temporaryError](err)
		return &Error{Message: "get a token for " + a.name + ": " + a.quote(err.Error()), Temporary: ok && cause.Temporary(), Err: err}
	case token == "" || strings.ContainsFunc(token+account, unicode.IsControl):
		return &Error{Message: "the token for " + a.name + " is empty or holds a control character (" + a.keyAdvice() + ")"}
	}
	a.key, a.account = token, account
	return nil
}

// send makes the request. It changes only its copy of a, so that a retry starts from the same
// attempt.
func (a attempt) send(ctx context.Context, stream func(Delta)) (Reply, error) {
	if a.features&featureImages == 0 {
		a.Request = withoutImages(a.Request)
	}
	if a.features&featureEffort == 0 {
		a.effort = ""
	}
	a.header = http.Header{"Accept": {"text/event-stream, application/json"}}
	if a.adapt != nil {
		a.adapt(&a)
	}
	return a.api.complete(ctx, &a, stream)
}

const openAIBaseURL = "https://api.openai.com/v1"

// NewCompat returns a provider that streams Chat Completions from any service
// with an OpenAI-compatible API. Like the other constructors, it checks cfg and
// makes no request.
func NewCompat(cfg Config) (Provider, error) {
	return newClient(service{name: "compat", api: chatAPI, keepsCallIDs: true}, cfg)
}

// NewOpenAI returns a provider that streams from OpenAI's Responses API, by
// default at https://api.openai.com/v1. It asks the service to store nothing:
// reasoning travels, encrypted, in [Message.Replay].
func NewOpenAI(cfg Config) (Provider, error) {
	return newClient(service{name: "openai", api: responsesAPI, baseURL: openAIBaseURL}, cfg)
}

// NewCodex returns a provider that streams Responses on a ChatGPT subscription,
// by default from https://chatgpt.com/backend-api/codex. It needs Credentials.
func NewCodex(cfg Config) (Provider, error) {
	if cfg.Credentials == nil {
		return nil, errors.New("codex needs a log-in, not an API key: run `coordinator login codex`")
	}
	return newClient(service{
		name: "codex", api: responsesAPI, baseURL: "https://chatgpt.com/backend-api/codex",
		hasLogin: true, adapt: adaptToCodex,
	}, cfg)
}

// NewCopilot returns a provider that streams Chat Completions from GitHub
// Copilot, by default at https://api.githubcopilot.com. It needs Credentials,
// or a GitHub token as APIKey.
func NewCopilot(cfg Config) (Provider, error) {
	if cfg.Credentials == nil && strings.TrimSpace(cfg.APIKey) == "" {
		return nil, errors.New("copilot needs a log-in or a token: run `coordinator login copilot`")
	}
	return newClient(service{
		name: "copilot", api: chatAPI, baseURL: "https://api.githubcopilot.com",
		hasLogin: true, adapt: adaptToCopilot,
	}, cfg)
}

// A service holds everything that differs between the kinds of provider.
type service struct {
	name    string
	api     api
	baseURL string // the default

	hasLogin     bool // its token comes from a log-in, and not from OPENAI_API_KEY
	keepsCallIDs bool // its models may depend on ids of their own form
	embeds       bool // it gives vectors, not replies

	// adapt applies the service's own rules to an attempt. It may be nil.
	adapt func(*attempt)
}

// settingNames are the names that error messages use for a service's settings and for its input.
type settingNames struct{ model, url, key, input string }

func (s service) settingNames() settingNames {
	if s.embeds {
		return settingNames{
			model: "--embedding-model", url: "--embedding-base-url or --base-url", input: "the text",
			key: "OPENAI_API_KEY, or with --embedding-base-url BERTH_EMBEDDING_API_KEY",
		}
	}
	return settingNames{model: "--model", url: "--base-url", key: "OPENAI_API_KEY", input: "the conversation"}
}

// codexInstructions stand in for an empty system prompt, which Codex refuses.
const codexInstructions = "Answer the user."

func adaptToCodex(a *attempt) {
	if strings.TrimSpace(a.System) == "" {
		a.System = codexInstructions
	}
	if a.CacheKey == "" {
		a.CacheKey = digest(a.System)
	}
	if a.account != "" {
		a.header.Set("ChatGPT-Account-Id", a.account)
	}
}

// adaptToCopilot sets Copilot's headers from the conversation and not from its wire form, in which
// a tool result's images are in a user message that the user didn't write.
func adaptToCopilot(a *attempt) {
	initiator := "agent"
	if n := len(a.Messages); n > 0 && a.Messages[n-1].Role == RoleUser {
		initiator = "user"
	}
	a.header.Set("X-Initiator", initiator)
	a.header.Set("Openai-Intent", "conversation-edits")
	if slices.ContainsFunc(a.Messages, hasImages) {
		a.header.Set("Copilot-Vision-Request", "true")
	}
}

// A feature is a set of optional parts of a request. No list says which models accept which, so a
// client learns that from refused requests.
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

// refusesEffortLevel reports that the model supports reasoning, but not at the requested level. The
// user has to choose another level.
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

// likelyRefused returns the features that were sent and could be the cause of e. Services word a refusal
// of images in too many ways to recognise it for certain.
func (e *Error) likelyRefused(sent feature) feature {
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
