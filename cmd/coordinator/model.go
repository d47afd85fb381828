package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/berth/berth/provider"
)

const (
	openAIBaseURL = "https://api.openai.com/v1"
	defaultModel  = "gpt-5.5"
)

// modelFlags choose a provider.
type modelFlags struct {
	provider string
	config   provider.Config
}

func (m *modelFlags) list() []cli.Flag {
	m.config.Model = defaultModel
	baseURL := stringFlag(groupModel, "base-url", "reach the model's API at `URL`", &m.config.BaseURL)
	baseURL.EnvVars = append(baseURL.EnvVars, "OPENAI_BASE_URL")
	return []cli.Flag{
		stringFlag(groupModel, "provider", "speak the protocol `NAME`: compat, for Chat Completions", &m.provider),
		stringFlag(groupModel, "model", "use the model `NAME`", &m.config.Model),
		baseURL,
		amountFlag(groupModel, "stall-timeout", "try again when the model is silent for `TIME`", "5m", &m.config.StallTimeout, parseDuration),
	}
}

// build returns the provider. The key comes only from the environment, where
// other users' process listings don't show it.
func (m *modelFlags) build() (provider.Provider, error) {
	config := m.config
	config.APIKey = strings.TrimSpace(os.Getenv("OPENAI_API_KEY"))
	switch {
	case m.provider != "" && !strings.EqualFold(m.provider, "compat"):
		return nil, fmt.Errorf("there is no --provider %q: use compat", m.provider)
	case config.BaseURL == "" && config.APIKey == "":
		return nil, errors.New("no model is set up: set OPENAI_API_KEY, or give a compatible endpoint with --base-url")
	}
	config.BaseURL, config.Model = cmp.Or(config.BaseURL, openAIBaseURL), cmp.Or(config.Model, defaultModel)
	return provider.NewCompat(config)
}
