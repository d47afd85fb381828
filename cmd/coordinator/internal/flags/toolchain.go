package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/berth/berth/coordinator/local"
	"github.com/berth/berth/sandbox"
)

// toolchainFlags say what a local sandbox gets from this machine.
func toolchainFlags(opts *local.Options) []cli.Flag {
	toolchain := stringFlag(groupSandbox, "toolchain", "take programs from `SOURCE`: host, image, or auto for what the project needs", (*string)(&opts.Toolchain))
	toolchain.DefaultText = string(sandbox.ToolchainAuto)
	return []cli.Flag{
		toolchain,
		listFlag(groupSandbox, "mount", "show the sandbox `HOSTPATH[:PATH]`, read-only"),
		amountFlag(groupSandbox, "cache-limit", "keep `SIZE` of build and download caches, for all projects", "10g", &opts.CacheLimit, parseSize),
	}
}

func checkToolchain(text string) error {
	toolchains := []sandbox.Toolchain{sandbox.ToolchainAuto, sandbox.ToolchainHost, sandbox.ToolchainImage}
	if !slices.Contains(toolchains, sandbox.Toolchain(strings.ToLower(text))) {
		return errors.New("it must be auto, host or image")
	}
	return nil
}

// applyToolchain completes what toolchainFlags say.
func applyToolchain(c *cli.Context, opts *local.Options) error {
	opts.Toolchain = sandbox.Toolchain(strings.ToLower(string(opts.Toolchain)))
	if !c.IsSet("image") {
		opts.Container.Image = ""
	}
	// Between these two, a flag beats a variable.
	if opts.Toolchain == sandbox.ToolchainHost && opts.Container.Image != "" {
		if os.Getenv(env("image")[0]) == opts.Container.Image {
			opts.Container.Image = ""
		} else if strings.EqualFold(os.Getenv(env("toolchain")[0]), string(sandbox.ToolchainHost)) {
			opts.Toolchain = sandbox.ToolchainImage
		}
	}
	for _, entry := range c.StringSlice("mount") {
		mount, err := parseMount(entry)
		if err != nil {
			return fmt.Errorf("--mount %q: %w", entry, err)
		}
		opts.Mounts = append(opts.Mounts, mount)
	}
	return nil
}

// parseMount reads HOSTPATH[:PATH]. As with Docker, ":ro" may follow.
func parseMount(entry string) (sandbox.Mount, error) {
	entry = expandHome(strings.TrimSuffix(entry, ":ro"))
	mount := sandbox.Mount{Source: entry}
	_, err := os.Lstat(entry)
	if colon := strings.LastIndex(entry, ":"); err != nil && colon >= 0 {
		mount = sandbox.Mount{Source: entry[:colon], Target: entry[colon+1:]}
	}
	switch {
	case mount.Target == "rw":
		return mount, errors.New("a mount is always read-only")
	case mount.Source == "":
		return mount, errors.New("it must be HOSTPATH or HOSTPATH:PATH")
	}
	return mount, nil
}
