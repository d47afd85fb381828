package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/berth/berth/coordinator/client"
	"github.com/berth/berth/internal/size"
)

// tenantSettings are the flags of tenants create and tenants set.
type tenantSettings struct{ client.TenantSettings }

func (s *tenantSettings) list() []cli.Flag {
	list := func(name, usage string, value *[]string) cli.Flag {
		return ownFlag(name, usage, value, func(text string) ([]string, error) {
			return append(append([]string{}, *value...), splitWords(text)...), nil // not nil, which is the server's
		})
	}
	return []cli.Flag{
		ownFlag("max-sessions", "allow `N` sessions; for each quota, 0 is no limit", &s.MaxSessions, orZero(parseCount[int])),
		ownFlag("max-tasks", "allow `N` tasks at once", &s.MaxTasks, orZero(parseCount[int])),
		ownFlag("max-tokens", "allow `N` tokens a day", &s.MaxTokens, orZero(parseCount[int64])),
		ownFlag("max-disk", "allow `SIZE` of files in all sessions", &s.MaxDisk, orZero(parseSize)),
		ownFlag("max-rate", "allow `N` requests a second", &s.MaxRate, orZero(parseNumber)),
		list("allow-image", "allow the image `NAME`; the first is the default", &s.Images),
		list("allow-model", "allow the model `NAME`; the first is the default", &s.Models),
		list("allow-host", "allow `HOST[:PORT]`, *.SUFFIX or a set such as @pypi; \"\" is none", &s.AllowHosts),
		ownFlag("provider", "use the provider `NAME`: compat or openai", &s.Provider, func(text string) (string, error) { return strings.ToLower(text), nil }),
		&cli.StringFlag{Name: "base-url", Usage: "reach the model's API at `URL`, without the server's key", Destination: &s.BaseURL},
	}
}

func (s *tenantSettings) create(ctx context.Context, t tenantCall) error {
	tenant, err := t.service.CreateTenant(ctx, client.NewTenant{Name: t.tenant, TenantSettings: s.TenantSettings})
	if err != nil {
		return err
	}
	return printKey(t, tenant, tenant.Key)
}

func (s *tenantSettings) set(ctx context.Context, t tenantCall) error {
	var patch client.TenantPatch
	include := map[string]func(){
		"max-sessions": func() { patch.MaxSessions = &s.MaxSessions },
		"max-tasks":    func() { patch.MaxTasks = &s.MaxTasks },
		"max-tokens":   func() { patch.MaxTokens = &s.MaxTokens },
		"max-disk":     func() { patch.MaxDisk = &s.MaxDisk },
		"max-rate":     func() { patch.MaxRate = &s.MaxRate },
		"allow-image":  func() { patch.Images = &s.Images },
		"allow-model":  func() { patch.Models = &s.Models },
		"allow-host":   func() { patch.AllowHosts = &s.AllowHosts },
		"provider":     func() { patch.Provider = &s.Provider },
		"base-url":     func() { patch.BaseURL = &s.BaseURL },
	}
	for _, name := range words(t.cli, "reset") {
		switch name = strings.TrimLeft(name, "-"); {
		case include[name] == nil:
			return usageError(t.cli, fmt.Errorf("--reset: there is no setting %q", name), false)
		case t.cli.IsSet(name):
			return fmt.Errorf("--%s is both given and reset", name)
		}
		include[name]()
	}
	for name, add := range include {
		if t.cli.IsSet(name) {
			add()
		}
	}
	if patch == (client.TenantPatch{}) {
		return usageError(t.cli, errors.New("set needs a setting to change"), false)
	}
	tenant, err := t.service.UpdateTenant(ctx, t.tenant, patch)
	if err != nil {
		return err
	}
	return t.print(tenant)
}

// print shows a tenant's settings by the names of their flags.
func (t tenantCall) print(tenant client.Tenant) error {
	if t.json {
		return newEncoder(os.Stdout).Encode(tenant)
	}
	const inherited = "the server's"
	list := func(names []string) string {
		if names == nil {
			return inherited
		}
		return cmp.Or(strings.Join(names, ", "), "none")
	}
	key := "none"
	if tenant.HasProviderKey {
		key = "set"
	}
	q := quotas(tenant.TenantSettings)
	return printTable([][]string{
		{"name", tenant.Name},
		{"created", tenant.Created.Format(time.RFC3339)},
		{"max-sessions", q[0]},
		{"max-tasks", q[1]},
		{"max-tokens", q[2]},
		{"max-disk", q[3]},
		{"max-rate", q[4]},
		{"allow-image", list(tenant.Images)},
		{"allow-model", list(tenant.Models)},
		{"allow-host", list(tenant.AllowHosts)},
		{"provider", cmp.Or(tenant.Provider, inherited)},
		{"base-url", cmp.Or(tenant.BaseURL, inherited)},
		{"provider-key", key},
	})
}

// quotas returns those on sessions, tasks, tokens, disk and rate.
func quotas(s client.TenantSettings) []string {
	cells := []string{fmt.Sprint(s.MaxSessions), fmt.Sprint(s.MaxTasks), fmt.Sprint(s.MaxTokens), "0", fmt.Sprint(s.MaxRate)}
	if s.MaxDisk > 0 {
		cells[3] = size.Format(s.MaxDisk)
	}
	for i, cell := range cells {
		if cell == "0" {
			cells[i] = "no limit"
		}
	}
	return cells
}
