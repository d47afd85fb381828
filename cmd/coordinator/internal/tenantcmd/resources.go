package tenantcmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
	"golang.org/x/term"

	"github.com/berth/berth/cmd/coordinator/internal/flags"
	"github.com/berth/berth/cmd/coordinator/internal/stdio"
	"github.com/berth/berth/coordinator/client"
	"github.com/berth/berth/internal/plain"
	"github.com/berth/berth/internal/size"
)

func keysCommand() *cli.Command {
	return group("keys", "manage a tenant's API keys",
		tenantCommand("list", "[TENANT]", "list the keys' ids", func(ctx context.Context, t invocation) error {
			keys, err := t.service.Keys(ctx, t.tenant)
			if err != nil {
				return err
			}
			return stdio.PrintList(t.json, "ID\tCREATED\tLABEL", keys, func(key client.Key) []string {
				return []string{key.ID, stdio.Ago(key.Created), key.Label}
			})
		}),
		tenantCommand("create", "[TENANT]", "make a key, and print it", func(ctx context.Context, t invocation) error {
			key, err := t.service.CreateKey(ctx, t.tenant, t.cli.String("label"))
			if err != nil {
				return err
			}
			return printKey(t, key, key.Key)
		}, &cli.StringFlag{Name: "label", Usage: "say in `TEXT` what the key is for"}),
		tenantCommand("revoke", "TENANT ID", "end a key", func(ctx context.Context, t invocation) error {
			return t.service.RevokeKey(ctx, t.tenant, t.args[0])
		}),
	)
}

func providerKeyCommand() *cli.Command {
	return group("provider-key", "manage a tenant's own key for the model",
		tenantCommand("set", "[TENANT]", "store the key on standard input",
			func(ctx context.Context, t invocation) error {
				key, err := readSecret(t.cli)
				if err != nil {
					return err
				}
				return t.service.SetProviderKey(ctx, t.tenant, key)
			}, fromEnvFlag()),
		tenantCommand("remove", "[TENANT]", "remove the key", func(ctx context.Context, t invocation) error {
			return t.service.DeleteProviderKey(ctx, t.tenant)
		}),
	)
}

func secretsCommand() *cli.Command {
	return group("secrets", "manage what a tenant's sandboxes can use on one host, but not read",
		tenantCommand("list", "[TENANT]", "list the secrets, without their values",
			func(ctx context.Context, t invocation) error {
				secrets, err := t.service.Secrets(ctx, t.tenant)
				if err != nil {
					return err
				}
				return stdio.PrintList(t.json, "NAME\tHOST\tHEADER", secrets,
					func(s client.Secret) []string { return []string{s.Name, s.Host, s.Header} })
			}),
		tenantCommand("set", "TENANT NAME@HOST[:PORT][/HEADER]", "store the value on standard input",
			func(ctx context.Context, t invocation) error {
				place, ok := flags.ParseSecret(t.args[0])
				if !ok {
					return errors.New("a secret is named NAME@HOST, such as GH_TOKEN@github.com, with the value on standard input")
				}
				value, err := readSecret(t.cli)
				if err != nil {
					return err
				}
				return t.service.PutSecret(ctx, t.tenant,
					client.Secret{Name: place.Name, Host: place.Host, Header: place.Header, Value: value})
			}, fromEnvFlag()),
		tenantCommand("remove", "TENANT NAME", "remove a secret", func(ctx context.Context, t invocation) error {
			return t.service.DeleteSecret(ctx, t.tenant, t.args[0])
		}),
	)
}

func fromEnvFlag() cli.Flag {
	return &cli.StringFlag{Name: "from-env", Usage: "read the value from the variable `NAME` instead"}
}

// readSecret reads a secret from a variable or from standard input, so that neither a process
// listing nor the terminal shows it.
func readSecret(c *cli.Context) (value string, err error) {
	switch {
	case c.IsSet("from-env"):
		value = stdio.Getenv(c.String("from-env"))
		if value == "" {
			return "", errors.New("--from-env must be the name of a variable that is set here")
		}
	case term.IsTerminal(int(os.Stdin.Fd())):
		value, err = askSecret()
	default:
		value, err = stdio.ReadText(c.Context, "-")
	}
	value = strings.TrimSpace(strings.TrimPrefix(value, stdio.ByteOrderMark))
	if value == "" && err == nil {
		err = errors.New("there is no value: give it on standard input, or name a variable with --from-env")
	}
	return value, err
}

// askSecret reads a line without echo. In raw mode Ctrl-C is a key and not a signal, so the
// terminal is restored after it too.
func askSecret() (string, error) {
	before, err := term.MakeRaw(int(os.Stdin.Fd()))
	if err != nil {
		return "", err
	}
	value, err := term.NewTerminal(struct {
		io.Reader
		io.Writer
	}{os.Stdin, os.Stderr}, "").ReadPassword("Value: ")
	if errors.Is(err, io.EOF) {
		err = stdio.ExitError{Status: stdio.ExitInterrupted}
	}
	return value, errors.Join(err, term.Restore(int(os.Stdin.Fd()), before))
}

func definitionsCommand(kind client.DefinitionKind, what string) *cli.Command {
	return group(string(kind), "manage a tenant's own "+what,
		tenantCommand("list", "[TENANT]", "list them", func(ctx context.Context, t invocation) error {
			all, err := t.service.Definitions(ctx, t.tenant, kind)
			if err != nil {
				return err
			}
			return stdio.PrintList(t.json, "NAME\tSIZE", all,
				func(d client.Definition) []string { return []string{d.Name, size.Format(int64(len(d.Text)))} })
		}),
		tenantCommand("show", "TENANT NAME", "print one", func(ctx context.Context, t invocation) error {
			all, err := t.service.Definitions(ctx, t.tenant, kind)
			switch i := slices.IndexFunc(all, func(d client.Definition) bool { return d.Name == t.args[0] }); {
			case err != nil:
			case i < 0:
				err = fmt.Errorf("there is no %q among the %s of %s", t.args[0], what, t.tenant)
			case t.json:
				err = stdio.NewEncoder(os.Stdout).Encode(all[i])
			default:
				_, err = fmt.Println(strings.TrimSuffix(plain.Text(all[i].Text), "\n"))
			}
			return err
		}),
		tenantCommand("set", "TENANT FILE...", "store Markdown files, each under its name without .md",
			func(ctx context.Context, t invocation) error {
				var errs []error
				for _, path := range t.args {
					if err := putDefinition(ctx, t, kind, path); err != nil {
						errs = append(errs, fmt.Errorf("%s: %w", path, err))
					}
				}
				return errors.Join(errs...)
			}),
		tenantCommand("remove", "TENANT NAME", "remove one", func(ctx context.Context, t invocation) error {
			return t.service.DeleteDefinition(ctx, t.tenant, kind, t.args[0])
		}),
	)
}

func putDefinition(ctx context.Context, t invocation, kind client.DefinitionKind, path string) error {
	name, extension := filepath.Base(path), filepath.Ext(path)
	if !strings.EqualFold(extension, ".md") {
		return errors.New("the file's name must be NAME.md")
	}
	text, err := stdio.ReadText(ctx, path)
	if err != nil {
		return err
	}
	definition := client.Definition{Name: strings.TrimSuffix(name, extension), Text: strings.TrimPrefix(text, stdio.ByteOrderMark)}
	return t.service.PutDefinition(ctx, t.tenant, kind, definition)
}
