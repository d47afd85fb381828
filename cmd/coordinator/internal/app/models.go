package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/berth/berth/coordinator/local"
	"github.com/berth/berth/coordinator/server"
	"github.com/berth/berth/provider"
)

const (
	openAIBaseURL = "https://api.openai.com/v1"
	defaultModel  = "gpt-5.5"

	// copilotModel speaks Chat Completions, which not all of Copilot's models do.
	copilotModel = "gpt-5-mini"
)

var errNoModel = errors.New("no model is set up: set OPENAI_API_KEY, give a compatible endpoint with --base-url, " +
	"or run `coordinator login` and choose --provider codex or copilot")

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

	embeddingModel, embeddingURL string
	embeddingCache               int64
}

func withDefault(text, name, usage string, value *string) cli.Flag {
	flag := stringFlag(groupModel, name, usage, value)
	flag.DefaultText = text
	return flag
}

func (m *modelFlags) list() []cli.Flag {
	return append(m.embeddingFlags(),
		withDefault(defaultModel+", or "+copilotModel+" for copilot", "model", "use the model `NAME`", &m.config.Model),
		withDefault("--model", "subagent-model", "give subagents the model `NAME`", &m.subagentModel),
		withDefault("the model's", "reasoning-effort", "reason at `LEVEL`: none, minimal, low, medium, high, xhigh or max", &m.config.ReasoningEffort),
	)
}

// build returns the provider for model, or for --model if that is "".
func (m *modelFlags) build(dataDir local.DataDir, model string) (provider.Provider, error) {
	return m.open(dataDir, m.account(), model)
}

// account returns the user's way to a model. A key comes only from the
// environment, where other users' process listings don't show it.
func (m *modelFlags) account() server.Account {
	own := server.Account{Provider: strings.ToLower(strings.TrimSpace(m.provider)), BaseURL: strings.TrimSpace(m.config.BaseURL)}
	if !providers[own.Provider].hasLogin {
		own.BaseURL = cmp.Or(own.BaseURL, variable("OPENAI_BASE_URL"))
		own.Key = variable("OPENAI_API_KEY")
	}
	return own
}

// accountOf fills in a tenant's account from the server's. The server's key
// goes only to the server's URL, and its log-in only to tenants with no account.
func (m *modelFlags) accountOf(tenant server.Account) server.Account {
	own := m.account()
	if tenant != (server.Account{}) && providers[own.Provider].hasLogin {
		return tenant
	}
	if tenant.BaseURL != "" {
		own.Key = ""
	}
	return server.Account{
		Provider: cmp.Or(tenant.Provider, own.Provider),
		BaseURL:  cmp.Or(tenant.BaseURL, own.BaseURL),
		Key:      cmp.Or(tenant.Key, own.Key),
	}
}

// mainModel returns --model, or its default.
func (m *modelFlags) mainModel() string {
	return cmp.Or(m.config.Model, providers[m.account().Provider].model, defaultModel)
}

// open returns an account's provider for model, or for --model if that is "".
func (m *modelFlags) open(dataDir local.DataDir, account server.Account, model string) (provider.Provider, error) {
	if account.Provider == "" && account.BaseURL != "" {
		account.Provider = "compat"
	}
	name := cmp.Or(account.Provider, "openai")
	if err := checkProvider(name); err != nil {
		return nil, err
	}
	kind, config := providers[name], m.config
	config.Model, config.BaseURL, config.APIKey = cmp.Or(model, m.mainModel()), account.BaseURL, account.Key
	switch {
	case kind.hasLogin:
		var err error
		if config.Credentials, err = credentials(dataDir, name); err != nil {
			return nil, err
		}
	case account.BaseURL == "" && account.Key == "":
		return nil, errNoModel
	default:
		config.BaseURL = cmp.Or(account.BaseURL, openAIBaseURL)
	}
	return kind.open(config)
}

func checkProvider(name string) error {
	if _, ok := providers[strings.ToLower(strings.TrimSpace(name))]; !ok {
		return fmt.Errorf("there is no --provider %q: use compat, openai, codex or copilot", name)
	}
	return nil
}

// variable returns an environment variable without the space, or the CR, around it.
func variable(name string) string { return strings.TrimSpace(os.Getenv(name)) }
