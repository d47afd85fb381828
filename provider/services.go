package provider

import (
	"errors"
	"slices"
	"strings"
)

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

// A service is all that sets one kind of provider apart from the others.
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

// terms are what advice calls a service's settings, and what it is sent.
type terms struct{ model, url, key, input string }

func (s service) terms() terms {
	if s.embeds {
		return terms{
			model: "--embedding-model", url: "--embedding-base-url or --base-url", input: "the text",
			key: "OPENAI_API_KEY, or with --embedding-base-url BERTH_EMBEDDING_API_KEY",
		}
	}
	return terms{model: "--model", url: "--base-url", key: "OPENAI_API_KEY", input: "the conversation"}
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

// adaptToCopilot goes by the conversation, not by its form on the wire, where a
// result's images are in a user message that the user didn't write.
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
