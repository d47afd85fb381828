package main

import (
	"errors"
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/berth/berth/cmd/coordinator/internal/completion"
)

func completionCommand() *cli.Command {
	return &cli.Command{
		Name:      "completion",
		Usage:     "print the script that makes Tab complete these commands",
		ArgsUsage: "bash|zsh|fish",
		Description: "In bash or zsh:  source <(coordinator completion SHELL)\n" +
			"In fish:         coordinator completion fish | source",
		Action: func(c *cli.Context) error {
			script, ok := completion.Script(c.Args().First())
			if !ok || c.NArg() > 1 {
				return errors.New("completion takes one shell: bash, zsh or fish")
			}
			_, err := fmt.Print(script)
			return err
		},
	}
}
