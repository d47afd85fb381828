package flags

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

// toolchainFlags returns the flags that give a local sandbox programs, mounts and caches from this
// machine.
func toolchainFlags(opts *local.Options) []cli.Flag {
	toolchain := String(GroupSandbox, "toolchain", "take programs from `SOURCE`: host, image, or auto for what the project needs", (*string)(&opts.Toolchain))
	toolchain.DefaultText = string(sandbox.ToolchainAuto)
	return []cli.Flag{
		toolchain,
		List(GroupSandbox, "mount", "show the sandbox `HOSTPATH[:PATH]`, read-only"),
		Amount(GroupSandbox, "cache-limit", "keep `SIZE` of build and download caches, for all projects", "10g",
			&opts.CacheLimit, ParseSize),
	}
}

func checkToolchain(text string) error {
	toolchains := []sandbox.Toolchain{sandbox.ToolchainAuto, sandbox.ToolchainHost, sandbox.ToolchainImage}
	if !slices.Contains(toolchains, sandbox.Toolchain(strings.ToLower(text))) {
		return errors.New("it must be auto, host or image")
	}
	return nil
}

// A toolchainChoice is what some sources of settings say about where a sandbox gets its programs.
type toolchainChoice struct {
	image bool // An image is named.
	host  bool // The toolchain is the host's.
}

// overrules is the rule between --image and --toolchain: the stronger source decides. It reports
// whether a setting from a weaker source than the choice's must be ignored.
//
// From the strongest, the sources are the command line, BERTH_TOOLCHAIN, BERTH_IMAGE, and the
// sections of the user's config file. If one source has both an image and the host's toolchain,
// neither is ignored, and opening the session reports the conflict.
func (t toolchainChoice) overrules(setting string) bool {
	return setting == "toolchain" && t.image || setting == "image" && t.host
}

// currentToolchain returns the choice of all the sources that have been read so far.
func currentToolchain(c *cli.Context) toolchainChoice {
	return toolchainChoice{image: c.IsSet("image"), host: isHost(c.String("toolchain"))}
}

func isHost(toolchain string) bool {
	return strings.EqualFold(toolchain, string(sandbox.ToolchainHost))
}

// Toolchain returns the toolchain and the image that remain once stronger sources have overruled
// weaker ones. The image is "" if none is named.
func (s *Session) Toolchain(c *cli.Context) (sandbox.Toolchain, string) {
	toolchain, image := sandbox.Toolchain(strings.ToLower(string(s.Options.Toolchain))), s.Options.Container.Image
	// Overruled settings of the config file were never applied, but the library applies every variable.
	choice := currentToolchain(c)
	imageVariable, toolchainVariable := os.Getenv(env("image")[0]), os.Getenv(env("toolchain")[0])
	switch {
	case !choice.image, image == imageVariable && choice.overrules("image"):
		image = ""
	case image != "" && choice.host && isHost(toolchainVariable) && choice.overrules("toolchain"):
		toolchain = sandbox.ToolchainImage
	}
	return toolchain, image
}

func parseMounts(c *cli.Context) ([]sandbox.Mount, error) {
	var mounts []sandbox.Mount
	for _, entry := range c.StringSlice("mount") {
		mount, err := parseMount(entry)
		if err != nil {
			return nil, fmt.Errorf("--mount %q: %w", entry, err)
		}
		mounts = append(mounts, mount)
	}
	return mounts, nil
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
