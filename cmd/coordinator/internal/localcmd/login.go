package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/urfave/cli/v2"
	"golang.org/x/term"

	"github.com/berth/berth/coordinator/local"
	"github.com/berth/berth/provider"
	"github.com/berth/berth/provider/auth"
)

const copilotTokenVariable = "BERTH_COPILOT_TOKEN"

type loginFlags struct {
	provider          string
	opts              auth.Options
	dataDir           local.DataDir
	withToken, logout bool
}

func loginCommand() *cli.Command {
	var f loginFlags
	return &cli.Command{
		Name:        "login",
		Usage:       "log in to a ChatGPT or GitHub Copilot subscription",
		ArgsUsage:   "codex|copilot",
		Description: "It shows a code to enter in a browser, on this machine or any other.",
		Flags: []cli.Flag{
			stringFlag("", "provider", "log in to `NAME`, if no argument names one", &f.provider),
			stringFlag("", "auth-url", "reach the authorization server at `URL`", &f.opts.AuthURL),
			stringFlag("", "client-id", "log in as the OAuth app `ID`; copilot needs one", &f.opts.ClientID),
			boolFlag("", "with-token", "store the copilot token that is on standard input", &f.withToken),
			boolFlag("", "logout", "forget the stored log-in", &f.logout),
			dataDirFlag(&f.dataDir),
		},
		Before: readUserConfig,
		Action: f.run,
	}
}

func (f *loginFlags) run(c *cli.Context) error {
	name := cmp.Or(c.Args().First(), f.provider)
	if name == "" || c.NArg() > 1 {
		return errors.New("login takes one service: codex or copilot")
	}
	service, err := auth.ParseService(name)
	if err != nil { // its text would show a token that was put in the service's place
		return errors.New("only codex and copilot have a log-in: other providers take OPENAI_API_KEY")
	}
	store, err := loginStore(f.dataDir)
	if err != nil {
		return err
	}
	if service == auth.Copilot && os.Getenv(copilotTokenVariable) != "" {
		fmt.Fprintf(os.Stderr, "coordinator: warning: %s is set, and is used in place of a stored log-in\n", copilotTokenVariable)
	}

	switch {
	case f.logout && f.withToken:
		return errors.New("give --logout or --with-token, not both")
	case f.logout:
		return logOut(c.Context, store, service)
	case f.withToken:
		err = saveInputToken(c.Context, store, service)
	default:
		err = store.Login(c.Context, service, f.opts, func(p auth.Prompt) {
			fmt.Fprintf(os.Stderr, "Open %s and enter the code %s\nWaiting for that; Ctrl-C gives up.\n", p.URL, p.Code)
		})
	}
	if err != nil {
		return err
	}
	_, err = fmt.Printf("Logged in to %s. Use it with --provider %[1]s.\n", service)
	return err
}

func logOut(ctx context.Context, store auth.Store, service auth.Service) error {
	found, err := store.Logout(ctx, service)
	switch {
	case err != nil:
	case found:
		_, err = fmt.Printf("Logged out of %s.\n", service)
	default:
		_, err = fmt.Printf("There was no log-in to %s.\n", service)
	}
	return err
}

func saveInputToken(ctx context.Context, store auth.Store, service auth.Service) error {
	switch {
	case service != auth.Copilot:
		return fmt.Errorf("--with-token is for copilot: run `coordinator login %s` without it", service)
	case term.IsTerminal(int(os.Stdin.Fd())): // which would show the token
		return errors.New("--with-token reads a pipe or a file: try `coordinator login copilot --with-token < FILE`")
	}
	token, err := readText(ctx, "-")
	if err == nil {
		err = store.SaveToken(ctx, service, token)
	}
	if err != nil {
		return fmt.Errorf("--with-token: %w", err)
	}
	return nil
}

func loginStore(dataDir local.DataDir) (auth.Store, error) {
	dir, err := dataDir.Path()
	if err != nil {
		return "", err
	}
	return auth.Store(filepath.Join(dir, "auth")), nil
}

// credentials returns the user's log-in to a service.
func credentials(dataDir local.DataDir, service string) (provider.Credentials, error) {
	parsed, err := auth.ParseService(service)
	if err != nil {
		return nil, err
	}
	if text := os.Getenv(copilotTokenVariable); parsed == auth.Copilot && strings.TrimSpace(text) != "" {
		token, err := auth.ParseToken(text)
		if err != nil {
			return nil, badVariableToken(err)
		}
		return variableToken(token), nil
	}
	store, err := loginStore(dataDir)
	if err != nil {
		return nil, err
	}
	stored, err := store.Credentials(parsed)
	if err != nil {
		return nil, err
	}
	return stored, nil
}

// A variableToken comes from the environment, so nothing can refresh it.
type variableToken string

func (t variableToken) Token(_ context.Context, rejected string) (token, account string, err error) {
	if rejected == string(t) {
		return "", "", badVariableToken(errors.New("the token was refused"))
	}
	return string(t), "", nil
}

func badVariableToken(cause error) error {
	return fmt.Errorf("%s: %w: correct it, or unset it and run `coordinator login copilot`", copilotTokenVariable, cause)
}
