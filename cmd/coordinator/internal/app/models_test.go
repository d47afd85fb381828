package main

import (
	"errors"
	"testing"

	"github.com/berth/berth/coordinator/server"
	"github.com/berth/berth/provider"
)

func TestEachKeyGoesOnlyToItsOwnURL(t *testing.T) {
	t.Setenv("OPENAI_BASE_URL", "")
	t.Setenv("OPENAI_API_KEY", "chat-key")
	t.Setenv(embeddingKeyVariable, "embedding-key")
	chat := modelFlags{config: provider.Config{BaseURL: "chat"}}
	both := modelFlags{config: chat.config, embeddingURL: "embedding"}
	codex := modelFlags{config: chat.config, provider: "codex"}
	for _, tt := range []struct {
		flags    modelFlags
		tenant   server.Account
		url, key string
	}{
		{chat, server.Account{}, "chat", "chat-key"},
		{both, server.Account{}, "embedding", "embedding-key"},
		{both, server.Account{Provider: "openai"}, "embedding", "embedding-key"},
		{both, server.Account{BaseURL: "own"}, "own", ""},
		{both, server.Account{Key: "own-key"}, "chat", "own-key"},
		{both, server.Account{BaseURL: "own", Key: "own-key"}, "own", "own-key"},
		{codex, server.Account{}, "", "chat-key"},
		{codex, server.Account{BaseURL: "own"}, "own", ""},
	} {
		if got := tt.flags.embeddingAccount(tt.tenant); got.BaseURL != tt.url || got.Key != tt.key {
			t.Errorf("%+v: got %+v", tt, got)
		}
	}
	t.Setenv(embeddingKeyVariable, "")
	if got := both.embeddingAccount(server.Account{}); got.Key != "" {
		t.Errorf("another host got the key %q", got.Key)
	}
}

func TestHalfAnEmbedderIsRefused(t *testing.T) {
	t.Setenv("OPENAI_BASE_URL", "")
	t.Setenv("OPENAI_API_KEY", "")
	if _, err := (&modelFlags{embeddingModel: "m"}).embedder(); !errors.Is(err, errNoEmbeddings) {
		t.Errorf("a model with no endpoint gave %v", err)
	}
	if _, err := (&modelFlags{embeddingURL: "http://127.0.0.1/v1"}).embedder(); err == nil {
		t.Error("an endpoint with no model was taken")
	}
	if e, err := new(modelFlags).embedder(); e != nil || err != nil {
		t.Errorf("no flags gave %v, %v", e, err)
	}
}
