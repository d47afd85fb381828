package localcmd

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/docker/go-units"
	"github.com/urfave/cli/v2"

	"github.com/berth/berth/cmd/coordinator/internal/flags"
	"github.com/berth/berth/cmd/coordinator/internal/stdio"
	"github.com/berth/berth/coordinator/local"
	"github.com/berth/berth/internal/plain"
	"github.com/berth/berth/sandbox"
)

type cacheFlags struct {
	dataDir   local.DataDir
	dir       string
	all, json bool
}

// Cache returns the command "cache".
func Cache() *cli.Command {
	var f cacheFlags
	return &cli.Command{
		Name:   "cache",
		Usage:  "list and clear the build and download caches of projects",
		Flags:  []cli.Flag{flags.DataDir(&f.dataDir), flags.Bool("", "json", "print one JSON object a line", &f.json)},
		Before: flags.ReadUserConfig,
		Action: f.list,
		Subcommands: []*cli.Command{{
			Name:   "clear",
			Usage:  "remove the caches of one project, or of all",
			Flags:  []cli.Flag{flags.DataDir(&f.dataDir), flags.Dir(&f.dir), flags.Bool("", "all", "clear every project's", &f.all)},
			Before: flags.ReadUserConfig,
			Action: f.clear,
		}},
	}
}

func (f *cacheFlags) list(c *cli.Context) error {
	if c.Args().Present() {
		return flags.ShowHelp(c)
	}
	dataDir, err := f.dataDir.Path()
	if err != nil {
		return err
	}
	caches, err := sandbox.Caches(dataDir)
	return errors.Join(err, stdio.PrintList(f.json, "PROJECT\tTOOLCHAIN\tSIZE\tLAST USED", caches,
		func(cache sandbox.Cache) []string {
			return []string{cache.Project, cache.Toolchain, units.BytesSize(float64(cache.Bytes)), stdio.Ago(cache.Used)}
		}))
}

func (f *cacheFlags) clear(c *cli.Context) error {
	if c.Args().Present() {
		return errors.New("cache clear takes no arguments: name a project with -C DIR, or pass --all")
	}
	dataDir, err := f.dataDir.Path()
	if err != nil {
		return err
	}
	if f.all {
		return sandbox.ClearCaches(c.Context, dataDir, "")
	}
	project := flags.RealPath(f.dir)
	caches, err := sandbox.Caches(dataDir)
	if err == nil && !slices.ContainsFunc(caches, func(cache sandbox.Cache) bool { return cache.Project == project }) {
		fmt.Fprintf(os.Stderr, "%s has no cache.\n", plain.Line(project))
	}
	return errors.Join(err, sandbox.ClearCaches(c.Context, dataDir, project))
}
