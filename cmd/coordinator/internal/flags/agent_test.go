package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/urfave/cli/v2"

	"github.com/berth/berth/coordinator/local"
	"github.com/berth/berth/coordinator/server"
	"github.com/berth/berth/internal/fakemodel"
	"github.com/berth/berth/provider"
)

// buildModel builds model from a command line, with only the given variables set.
func buildModel(t *testing.T, variables, line, model string) (provider.Provider, error) {
	t.Helper()
	var flags modelFlags
	app := cli.App{Flags: flags.list(), Action: func(*cli.Context) error { return nil }}
	for _, name := range []string{"OPENAI_API_KEY", "OPENAI_BASE_URL", copilotTokenVariable} {
		t.Setenv(name, "")
	}
	for _, flag := range app.Flags {
		t.Setenv(env(flag.Names()[0])[0], "")
	}
	for entry := range strings.FieldsSeq(variables) {
		name, value, _ := strings.Cut(entry, "=")
		t.Setenv(name, value)
	}
	if err := app.Run(strings.Fields("coordinator " + line)); err != nil {
		t.Fatal(err)
	}
	return flags.build(local.DataDir(t.TempDir()), model)
}

func TestChoiceOfProvider(t *testing.T) {
	const key, url = "OPENAI_API_KEY=k", "http://127.0.0.1/v1"
	for _, tt := range []struct{ env, line, model, want string }{
		{key, "", "", "{openai " + defaultModel + "}"},
		{key, "--provider Compat --model m", "", "{compat m}"},
		{key, "--model m", "sub", "{openai sub}"},
		{"OPENAI_BASE_URL=" + url, "", "", "{compat "},
		{"BERTH_BASE_URL=" + url, "", "", "{compat "},
		{"", "--provider openai --base-url " + url, "", "{openai "},
		{copilotTokenVariable + "=gho_token OPENAI_BASE_URL=malformed", "--provider copilot", "", "{copilot " + copilotModel + "}"},
		{"", "", "", "OPENAI_API_KEY"},
		{key, "--provider nope", "", `--provider "nope"`},
		{key, "--reasoning-effort hard", "", `--reasoning-effort "hard"`},
		{key, "--provider codex", "", "coordinator login"},
		{key, "--provider copilot", "", "coordinator login"},
	} {
		p, err := buildModel(t, tt.env, tt.line, tt.model)
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprint(p.Info())
		}
		if !strings.Contains(got, tt.want) {
			t.Errorf("%s %s: got %s, want %s", tt.env, tt.line, got, tt.want)
		}
	}
}

func TestSubscriptionsGetNoOpenAIKey(t *testing.T) {
	server := fakemodel.Service{Name: "copilot", Token: "gho_token"}.Start(fakemodel.Say("ok"))
	defer server.Close()
	p, err := buildModel(t, "OPENAI_API_KEY=leaked "+copilotTokenVariable+"=gho_token", "--provider copilot --reasoning-effort low --base-url "+server.URL(), "")
	if err == nil {
		_, err = p.Complete(t.Context(), provider.Request{Messages: []provider.Message{{Role: provider.RoleUser, Text: "hi"}}}, nil)
	}
	if err != nil {
		t.Fatal(err)
	}
	if sent := server.Requests()[0]; sent.Options.Effort != "low" || strings.Contains(fmt.Sprint(sent.Header), "leaked") {
		t.Errorf("sent %v and %s", sent.Header, sent.Body)
	}
}

func TestTenantsAccounts(t *testing.T) {
	type account = server.Account
	t.Setenv("OPENAI_API_KEY", "ours")
	t.Setenv("OPENAI_BASE_URL", "")
	keyed := modelFlags{provider: "openai", config: provider.Config{BaseURL: "http://ours"}}
	loggedIn := modelFlags{provider: "codex", config: provider.Config{BaseURL: "http://ours"}}
	for _, tt := range []struct {
		flags        modelFlags
		tenant, want account
	}{
		{keyed, account{}, account{Provider: "openai", BaseURL: "http://ours", Key: "ours"}},
		{keyed, account{Key: "theirs"}, account{Provider: "openai", BaseURL: "http://ours", Key: "theirs"}},
		{keyed, account{Provider: "compat"}, account{Provider: "compat", BaseURL: "http://ours", Key: "ours"}},
		{keyed, account{BaseURL: "http://theirs"}, account{Provider: "openai", BaseURL: "http://theirs"}},
		{loggedIn, account{}, account{Provider: "codex", BaseURL: "http://ours"}},
		{loggedIn, account{BaseURL: "http://theirs"}, account{BaseURL: "http://theirs"}},
		{loggedIn, account{Key: "theirs"}, account{Key: "theirs"}},
	} {
		if got := tt.flags.accountOf(tt.tenant); got != tt.want {
			t.Errorf("with %s, %+v became %+v, want %+v", tt.flags.provider, tt.tenant, got, tt.want)
		}
	}
}
