package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/berth/berth/coordinator/client"
	"github.com/berth/berth/internal/plain"
	"github.com/berth/berth/internal/size"
)

// A tenantCall is one run of a command under tenants.
type tenantCall struct {
	cli     *cli.Context
	service *client.Client
	json    bool

	tenant string
	args   []string // those after the tenant
}

func tenantsCommand() *cli.Command {
	var settings tenantSettings
	var from, to time.Time
	root := tenantCommand("tenants", "", "manage the tenants of a service", listTenants)
	root.Description = "The key is read from " + adminKeyVariable + ", or else from " + apiKeyVariable + ", which is enough for\n" +
		"a tenant's own keys, secrets, commands, agents and usage. With that, [TENANT] may be left out."
	root.Subcommands = []*cli.Command{
		tenantCommand("list", "", "list the tenants", listTenants),
		tenantCommand("create", "TENANT", "create a tenant, and print its first key", settings.create, settings.list()...),
		tenantCommand("show", "[TENANT]", "show a tenant's settings", showTenant),
		tenantCommand("set", "TENANT", "change the settings that are given", settings.set,
			append(settings.list(), &cli.StringSliceFlag{Name: "reset", Usage: "give the setting `NAME`, such as allow-host, its default"})...),
		tenantCommand("remove", "TENANT", "remove a tenant, with all its sessions and files", func(ctx context.Context, t tenantCall) error {
			return t.service.DeleteTenant(ctx, t.tenant)
		}),
		keysCommand(), providerKeyCommand(), secretsCommand(),
		definitionsCommand(client.Commands, "slash commands"), definitionsCommand(client.Agents, "agents"),
		tenantCommand("usage", "[TENANT]", "report what a tenant has used",
			func(ctx context.Context, t tenantCall) error { return reportUsage(ctx, t, from, to) },
			ownFlag("from", "start with the `DAY` YYYY-MM-DD, in UTC", &from, parseDay),
			ownFlag("to", "end with `DAY`", &to, parseDay)),
	}
	return root
}

// tenantCommand returns a command that calls a service. args is its usage, which
// also says how many arguments it takes.
func tenantCommand(name, args, usage string, run func(context.Context, tenantCall) error, flags ...cli.Flag) *cli.Command {
	url, json := "http://"+defaultListen, false
	wanted := len(strings.Fields(args))
	return &cli.Command{
		Name: name, Aliases: map[string][]string{"list": {"ls"}, "remove": {"rm"}}[name], ArgsUsage: args, Usage: usage,
		Flags: append(flags, stringFlag("", "server", "manage the service at `URL`", &url), boolFlag("", "json", "print one JSON object a line", &json)),
		Action: func(c *cli.Context) (err error) {
			switch n := c.NArg(); {
			case n > 0 && len(c.Command.Subcommands) > 0:
				return showHelp(c)
			case n == wanted, n > wanted && strings.HasSuffix(args, "..."), n == 0 && args == "[TENANT]":
			default: // an argument is never quoted, in case it is a secret
				return usageError(c, fmt.Errorf("%s takes %s", name, cmp.Or(args, "no arguments")), false)
			}
			t := tenantCall{cli: c, json: json, tenant: c.Args().First(), args: c.Args().Tail()}
			if t.service, err = dial(c.Context, url, adminKeyVariable, apiKeyVariable); err != nil {
				return err
			}
			if wanted > 0 && !c.Args().Present() {
				if t.tenant, err = ownTenant(c.Context, t.service); err != nil {
					return err
				}
			}
			return run(c.Context, t)
		},
	}
}

// group returns a command that only holds others.
func group(name, usage string, commands ...*cli.Command) *cli.Command {
	return &cli.Command{Name: name, Usage: usage, Subcommands: commands, Action: showHelp}
}

// ownFlag is a flag with no variable, since one of its name would be meant for serve or run.
func ownFlag[T any](name, usage string, value *T, parse func(string) (T, error)) cli.Flag {
	return &cli.GenericFlag{Name: name, Usage: usage, Value: parsed[T]{value, parse}}
}

func ownTenant(ctx context.Context, service *client.Client) (string, error) {
	me, err := service.Me(ctx)
	switch {
	case err != nil:
		return "", err
	case me.Tenant == nil:
		return "", errors.New("name the tenant: the admin key has none of its own")
	}
	return me.Tenant.Name, nil
}

func listTenants(ctx context.Context, t tenantCall) error {
	tenants, err := t.service.Tenants(ctx)
	if err != nil {
		return err
	}
	return printList(t.json, "NAME\tSESSIONS\tTASKS\tTOKENS A DAY\tDISK\tREQUESTS A SECOND\tCREATED", tenants, func(tenant client.Tenant) []string {
		return slices.Concat([]string{tenant.Name}, quotas(tenant.TenantSettings), []string{ago(tenant.Created)})
	})
}

func showTenant(ctx context.Context, t tenantCall) error {
	tenant, err := t.service.Tenant(ctx, t.tenant)
	if err != nil {
		return err
	}
	return t.print(tenant)
}

// printKey prints a new key alone, for a script to capture, or else all of its owner.
func printKey[T client.Tenant | client.Key](t tenantCall, owner T, key string) error {
	if t.json {
		return newEncoder(os.Stdout).Encode(owner)
	}
	fmt.Fprintf(os.Stderr, "This key of %s, for %s, won't be shown again:\n", plain.Line(t.tenant), apiKeyVariable)
	_, err := fmt.Println(plain.Line(key))
	return err
}

func parseDay(text string) (time.Time, error) {
	day, err := time.Parse(time.DateOnly, text)
	if err != nil {
		return day, errors.New("it must be a day, written YYYY-MM-DD")
	}
	return day, nil
}

func reportUsage(ctx context.Context, t tenantCall, from, to time.Time) error {
	report, err := t.service.Usage(ctx, t.tenant, from, to)
	if err != nil {
		return err
	}
	if t.json {
		return newEncoder(os.Stdout).Encode(report)
	}
	fmt.Printf("Sessions: %d. Running tasks: %d. Files: %s.\n\n", report.Sessions, report.RunningTasks, size.Format(report.DiskBytes))
	report.Days = append(report.Days, client.DayUsage{Day: "total", Usage: report.Total})
	return printList(false, "DAY\tTASKS\tSCRIPTS\tSCRIPT TIME\tINPUT TOKENS\tCACHED\tOUTPUT TOKENS\tEMBEDDED", report.Days, func(d client.DayUsage) []string {
		n := func(count int64) string { return strconv.FormatInt(count, 10) }
		spent := time.Duration(d.ScriptMS) * time.Millisecond
		return []string{d.Day, n(d.Tasks), n(d.Scripts), spent.String(), n(d.InputTokens), n(d.CachedTokens), n(d.OutputTokens), n(d.EmbeddingTokens)}
	})
}
