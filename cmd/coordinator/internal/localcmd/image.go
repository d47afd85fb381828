package main

import (
	"errors"
	"os"

	"github.com/urfave/cli/v2"

	"github.com/berth/berth/sandbox"
)

func imageCommand() *cli.Command {
	opts := sandbox.ImageOptions{Tag: sandbox.DefaultImage, Progress: os.Stderr}
	method := stringFlag("", "image-method", "build by `METHOD`: auto, dockerfile or bootstrap", &opts.Method)
	method.DefaultText = "auto"
	return &cli.Command{
		Name:   "image",
		Usage:  "manage the sandbox's image",
		Action: showHelp,
		Subcommands: []*cli.Command{{
			Name:  "build",
			Usage: "add packages to the image, or with none build it anew and keep those added before",
			Flags: []cli.Flag{
				stringFlag("", "image", "tag the image `NAME`", &opts.Tag),
				listFlag("", "package", "add the Debian package `NAME`"),
				method,
				stringFlag("", "image-base", "start the Dockerfile from the image `NAME`", &opts.Base),
			},
			Action: func(c *cli.Context) error {
				if c.Args().Present() {
					return errors.New("image build takes no arguments: add a package with --package NAME")
				}
				opts.Packages = c.StringSlice("package")
				return sandbox.BuildImage(c.Context, opts)
			},
		}},
	}
}
