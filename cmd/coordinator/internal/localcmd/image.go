package localcmd

import (
	"errors"
	"os"

	"github.com/urfave/cli/v2"

	"github.com/berth/berth/cmd/coordinator/internal/flags"
	"github.com/berth/berth/sandbox"
)

// Image returns the command "image".
func Image() *cli.Command {
	opts := sandbox.ImageOptions{Tag: sandbox.DefaultImage, Progress: os.Stderr}
	method := flags.String("", "image-method", "build by `METHOD`: auto, dockerfile or bootstrap", &opts.Method)
	method.DefaultText = "auto"
	return &cli.Command{
		Name:   "image",
		Usage:  "manage the sandbox's image",
		Action: flags.ShowHelp,
		Subcommands: []*cli.Command{{
			Name:  "build",
			Usage: "add packages to the image, or with none build it anew and keep those added before",
			Flags: []cli.Flag{
				flags.String("", "image", "tag the image `NAME`", &opts.Tag),
				flags.List("", "package", "add the Debian package `NAME`"),
				method,
				flags.String("", "image-base", "start the Dockerfile from the image `NAME`", &opts.Base),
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
