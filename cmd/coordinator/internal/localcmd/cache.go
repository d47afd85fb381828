package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/docker/go-units"
	"github.com/urfave/cli/v2"

	"github.com/berth/berth/coordinator/local"
	"github.com/berth/berth/internal/plain"
	"github.com/berth/berth/sandbox"
)

type cacheFlags struct {
	dataDir   local.DataDir
	dir       string
	all, json bool
}

func cacheCommand() *cli.Command {
	var f cacheFlags
	return &cli.Command{
		Name:   "cache",
		Usage:  "list and clear the build and download caches of projects",
		Flags:  []cli.Flag{dataDirFlag(&f.dataDir), boolFlag("", "json", "print one JSON object a line", &f.json)},
		Before: readUserConfig,
		Action: f.list,
		Subcommands: []*cli.Command{{
			Name:   "clear",
			Usage:  "remove the caches of one project, or of all",
			Flags:  []cli.Flag{dataDirFlag(&f.dataDir), dirFlag(&f.dir), boolFlag("", "all", "clear every project's", &f.all)},
			Before: readUserConfig,
			Action: f.clear,
		}},
	}
}

func (f *cacheFlags) list(c *cli.Context) error {
	if c.Args().Present() {
		return showHelp(c)
	}
	dataDir, err := f.dataDir.Path()
	if err != nil {
		return err
	}
	caches, err := sandbox.Caches(dataDir)
	return errors.Join(err, printList(f.json, "PROJECT\tTOOLCHAIN\tSIZE\tLAST USED", caches, func(cache sandbox.Cache) []string {
		return []string{cache.Project, cache.Toolchain, units.BytesSize(float64(cache.Bytes)), ago(cache.Used)}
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
	project := realPath(f.dir)
	caches, err := sandbox.Caches(dataDir)
	if err == nil && !slices.ContainsFunc(caches, func(cache sandbox.Cache) bool { return cache.Project == project }) {
		fmt.Fprintf(os.Stderr, "%s has no cache.\n", plain.Line(project))
	}
	return errors.Join(err, sandbox.ClearCaches(c.Context, dataDir, project))
}

// realPath returns path as an absolute one, without links if it exists.
func realPath(path string) string {
	path, _ = filepath.Abs(path) // It fails only without a working directory, which is reported later.
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return path
}
