package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/berth/berth/coordinator/local"
	"github.com/berth/berth/provider"
)

const (
	openAIBaseURL = "https://api.openai.com/v1"
	defaultModel  = "gpt-5.5"

	// copilotModel speaks Chat Completions, which not all of Copilot's models do.
	copilotModel = "gpt-5-mini"
)

// providers are the values of --provider.
var providers = map[string]struct {
	open     func(provider.Config) (provider.Provider, error)
	model    string // the default
	hasLogin bool   // it is none of the OPENAI_ variables' business
}{
	"compat":  {open: provider.NewCompat, model: defaultModel},
	"openai":  {open: provider.NewOpenAI, model: defaultModel},
	"codex":   {open: provider.NewCodex, model: defaultModel, hasLogin: true},
	"copilot": {open: provider.NewCopilot, model: copilotModel, hasLogin: true},
}

// modelFlags choose a provider.
type modelFlags struct {
	provider      string
	subagentModel string
	config        provider.Config
}

func (m *modelFlags) list() []cli.Flag {
	withDefault := func(text, name, usage string, value *string) cli.Flag {
		flag := stringFlag(groupModel, name, usage, value)
		flag.DefaultText = text
		return flag
	}
	return []cli.Flag{
		withDefault("compat with a base URL, else openai", "provider", "use the provider `NAME`: compat, openai, codex or copilot", &m.provider),
		withDefault(defaultModel+", or "+copilotModel+" for copilot", "model", "use the model `NAME`", &m.config.Model),
		withDefault("--model", "subagent-model", "give subagents the model `NAME`", &m.subagentModel),
		withDefault("$OPENAI_BASE_URL for compat and openai, else the provider's", "base-url", "reach the model's API at `URL`", &m.config.BaseURL),
		withDefault("the model's", "reasoning-effort", "reason at `LEVEL`: none, minimal, low, medium, high, xhigh or max", &m.config.ReasoningEffort),
		amountFlag(groupModel, "stall-timeout", "try again when the model is silent for `TIME`", "5m", &m.config.StallTimeout, parseDuration),
	}
}

// build returns the provider for model, or for --model if that is "". A key
// comes only from the environment, where other users' process listings don't
// show it.
func (m *modelFlags) build(dataDir local.DataDir, model string) (provider.Provider, error) {
	config := m.config
	config.BaseURL = strings.TrimSpace(config.BaseURL)
	openAIURL := cmp.Or(config.BaseURL, strings.TrimSpace(os.Getenv("OPENAI_BASE_URL")))
	name := strings.ToLower(strings.TrimSpace(m.provider))
	if name == "" && openAIURL != "" {
		name = "compat"
	}
	name = cmp.Or(name, "openai")
	kind, ok := providers[name]
	if !ok {
		return nil, fmt.Errorf("there is no --provider %q: use compat, openai, codex or copilot", m.provider)
	}
	config.Model = cmp.Or(model, config.Model, kind.model)

	if kind.hasLogin {
		var err error
		if config.Credentials, err = credentials(dataDir, name); err != nil {
			return nil, err
		}
		return kind.open(config)
	}
	config.APIKey = strings.TrimSpace(os.Getenv("OPENAI_API_KEY"))
	if openAIURL == "" && config.APIKey == "" {
		return nil, errors.New("no model is set up: set OPENAI_API_KEY, give a compatible endpoint with --base-url, " +
			"or run `coordinator login` and choose --provider codex or copilot")
	}
	config.BaseURL = cmp.Or(openAIURL, openAIBaseURL)
	return kind.open(config)
}
