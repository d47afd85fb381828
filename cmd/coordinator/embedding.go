package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/berth/berth/coordinator/server"
	"github.com/berth/berth/provider"
)

const embeddingKeyVariable = "BERTH_EMBEDDING_API_KEY"

var errNoEmbeddings = errors.New("--embedding-model has no endpoint: set OPENAI_API_KEY, or give one with --embedding-base-url")

// embeddingFlags are those of the model's flags that search depends on, which
// commands without a model have too.
func (m *modelFlags) embeddingFlags() []cli.Flag {
	return []cli.Flag{
		withDefault("compat with a base URL, else openai", "provider", "use the provider `NAME`: compat, openai, codex or copilot", &m.provider),
		withDefault("$OPENAI_BASE_URL for compat and openai, else the provider's", "base-url", "reach the model's API at `URL`", &m.config.BaseURL),
		amountFlag(groupModel, "stall-timeout", "try again when the model is silent for `TIME`", "5m, or 30s for embeddings", &m.config.StallTimeout, parseDuration),
		withDefault("none, so keywords only", "embedding-model", "let search rank by meaning, with the model `NAME`", &m.embeddingModel),
		withDefault("--base-url", "embedding-base-url", "get embeddings from `URL`, with the key in "+embeddingKeyVariable, &m.embeddingURL),
		amountFlag(groupModel, "embedding-cache", "`SIZE` of the embeddings that are kept", "2g", &m.embeddingCache, parseSize),
	}
}

// embedder returns the user's embedder, which is nil without --embedding-model.
func (m *modelFlags) embedder() (provider.Embedder, error) {
	switch {
	case strings.TrimSpace(m.embeddingModel) != "":
		return m.embedderOf(server.Account{})
	case strings.TrimSpace(m.embeddingURL) != "":
		return nil, errors.New("--embedding-base-url needs --embedding-model")
	}
	return nil, nil
}

// embedderOf is [server.Config.Embedder].
func (m *modelFlags) embedderOf(tenant server.Account) (provider.Embedder, error) {
	account := m.embeddingAccount(tenant)
	if account.BaseURL == "" && account.Key == "" {
		return nil, errNoEmbeddings
	}
	e, err := provider.NewEmbedder(provider.Config{
		BaseURL: cmp.Or(account.BaseURL, openAIBaseURL), APIKey: account.Key, Model: m.embeddingModel, StallTimeout: m.config.StallTimeout,
	})
	if err != nil {
		return nil, fmt.Errorf("set up embeddings: %w", err)
	}
	return e, nil
}

// embeddingAccount pairs each key with the only URL that it is meant for.
func (m *modelFlags) embeddingAccount(tenant server.Account) server.Account {
	switch own, url := m.account(), strings.TrimSpace(m.embeddingURL); {
	case tenant.BaseURL != "" || tenant.Key != "":
		return m.accountOf(tenant)
	case url != "":
		return server.Account{BaseURL: url, Key: variable(embeddingKeyVariable)}
	case providers[own.Provider].hasLogin: // a subscription has no embeddings
		return server.Account{BaseURL: variable("OPENAI_BASE_URL"), Key: variable("OPENAI_API_KEY")}
	default:
		return own
	}
}

// chooseEmbedder returns the embedder for a local session, and sizes its cache.
func (m *modelFlags) chooseEmbedder(session *sessionFlags) (provider.Embedder, error) {
	session.opts.EmbeddingCache = m.embeddingCache
	return m.embedder()
}
