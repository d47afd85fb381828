package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/berth/berth/bus"
	"github.com/berth/berth/coordinator/local"
	"github.com/berth/berth/internal/size"
	"github.com/berth/berth/sandbox"
)

// Headings in the help.
const (
	groupModel   = "Model:"
	groupSandbox = "Sandbox:"
	groupLimits  = "Time and size limits:"
)

// env names the variable that stands in for a flag.
func env(flag string) []string {
	return []string{"BERTH_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))}
}

func stringFlag(group, name, usage string, value *string) *cli.StringFlag {
	return &cli.StringFlag{Category: group, Name: name, Usage: usage, EnvVars: env(name), Value: *value, Destination: value}
}

func boolFlag(group, name, usage string, value *bool) *cli.BoolFlag {
	return &cli.BoolFlag{Category: group, Name: name, Usage: usage, EnvVars: env(name), Destination: value, DisableDefaultText: true}
}

func listFlag(group, name, usage string) *cli.StringSliceFlag {
	return &cli.StringSliceFlag{Category: group, Name: name, Usage: usage, EnvVars: env(name), KeepSpace: true}
}

func dataDirFlag(dir *local.DataDir) cli.Flag {
	flag := stringFlag("", "data-dir", "keep sessions in `DIR`", (*string)(dir))
	flag.DefaultText = "~/.local/share/berth"
	return flag
}

func dirFlag(dir *string) cli.Flag {
	return &cli.StringFlag{
		Name: "dir", Aliases: []string{"C"}, Usage: "work on `DIR`", DefaultText: ".",
		EnvVars: []string{"BERTH_DIR", "BERTH_C"}, Destination: dir,
	}
}

// sessionFlags are the flags of every command that starts a sandbox.
type sessionFlags struct {
	opts  local.Options
	shell string
}

func (s *sessionFlags) list() []cli.Flag {
	return slices.Concat([]cli.Flag{
		dirFlag(&s.opts.Dir),
		dataDirFlag(&s.opts.DataDir),
		stringFlag("", "resume", "continue the session `ID`", &s.opts.Resume),
		boolFlag("", "copy", "work on a copy of the directory, and offer the diff at the end", &s.opts.Copy),
		boolFlag(groupSandbox, "git-write", "let the sandbox write to .git", &s.opts.Container.GitWrite),
	}, toolchainFlags(&s.opts), s.sandboxFlags())
}

// sandboxFlags are those that have nothing to do with a directory of this machine.
func (s *sessionFlags) sandboxFlags() []cli.Flag {
	s.shell = "bash"
	limits, defaults := &s.opts.Limits, bus.Limits{}.WithDefaults()
	sizeLimit := func(name, usage string, value *int64, def int64) cli.Flag {
		return amountFlag(groupLimits, name, usage, size.Format(def), value, parseSize)
	}
	timeLimit := func(name, usage string, value *time.Duration, def time.Duration) cli.Flag {
		return amountFlag(groupLimits, name, usage, def.String(), value, parseDuration)
	}
	return slices.Concat(containerFlags(groupSandbox, &s.opts.Container), []cli.Flag{
		runnerFlag(groupSandbox, &s.opts.Runner),
		stringFlag(groupSandbox, "shell", "run each command with `PROGRAM` -c", &s.shell),
		listFlag(groupSandbox, "env", "give commands `NAME[=VALUE]`; nothing else is inherited"),

		timeLimit("script-timeout", "`TIME` for a whole script", &limits.ScriptTime, defaults.ScriptTime),
		timeLimit("compute-timeout", "`TIME` for a script's own computing", &limits.ComputeTime, defaults.ComputeTime),
		timeLimit("command-timeout", "`TIME` for a command that sets no timeoutMs", &limits.CommandTime, defaults.CommandTime),
		timeLimit("max-command-timeout", "`TIME` for any command", &limits.MaxCommandTime, defaults.MaxCommandTime),
		timeLimit("kernel-idle-timeout", "`TIME` after which an unused Python kernel stops", &limits.KernelIdleTime, defaults.KernelIdleTime),
		sizeLimit("result-limit", "`SIZE` of the result that the model sees", &limits.Result, defaults.Result),
		sizeLimit("bash-limit", "`SIZE` of the value that bash returns", &limits.Bash, defaults.Bash),
		sizeLimit("live-limit", "`SIZE` of a script's live output", &limits.Live, defaults.Live),
		sizeLimit("artifact-limit", "`SIZE` of one artifact", &limits.Artifact, defaults.Artifact),
		sizeLimit("script-limit", "`SIZE` of a script and its text", &limits.Script, defaults.Script),
		sizeLimit("read-limit", "`SIZE` of one readFile", &limits.Read, defaults.Read),
	}, networkFlags(&s.opts.Network))
}

func runnerFlag(group string, path *string) cli.Flag {
	return stringFlag(group, "runner", "mount the runner at `PATH`", path)
}

func containerFlags(group string, container *sandbox.Container) []cli.Flag {
	container.Image = sandbox.DefaultImage
	return []cli.Flag{
		stringFlag(group, "image", "use the Docker image `NAME`", &container.Image),
		stringFlag(group, "runtime", "use the Docker runtime `NAME`, such as runsc", &container.Runtime),
		amountFlag(group, "memory", "`SIZE` of the sandbox's memory", "2g", &container.Memory, parseSize),
		amountFlag(group, "cpus", "`N` processors", "2", &container.CPUs, parseNumber),
		amountFlag(group, "pids", "`N` processes and threads", "1024", &container.Pids, parseCount),
	}
}

// options returns what the flags say.
func (s *sessionFlags) options(c *cli.Context) (local.Options, error) {
	opts := s.opts
	opts.Shell, opts.Progress, opts.Env = strings.Fields(s.shell), os.Stderr, map[string]string{}
	for _, entry := range c.StringSlice("env") {
		name, value, ok := strings.Cut(entry, "=")
		if !ok {
			value, ok = os.LookupEnv(name)
		}
		switch {
		case name == "":
			return opts, errors.New("--env needs a name: write --env NAME or --env NAME=VALUE")
		case !ok:
			return opts, fmt.Errorf("--env %s: that variable is not set here; set it, or write --env %[1]s=VALUE", name)
		}
		opts.Env[name] = value
	}
	err := applyNetwork(c, &opts.Network)
	return opts, err
}

// open starts the session that the flags describe.
func (s *sessionFlags) open(c *cli.Context) (*local.Session, error) {
	opts, err := s.options(c)
	if err == nil {
		err = applyToolchain(c, &opts)
	}
	if err != nil {
		return nil, err
	}
	return local.Open(c.Context, opts)
}

// drop closes a session in which nothing has run, and removes it unless it was resumed.
func (s *sessionFlags) drop(c *cli.Context, session *local.Session) error {
	if err := session.Close(); err != nil || s.opts.Resume != "" {
		return err
	}
	return s.opts.DataDir.Remove(context.WithoutCancel(c.Context), session.ID())
}

// closeSession closes a session at the end of a command, whose outcome stands.
func closeSession(session *local.Session) {
	if err := session.Close(); err != nil {
		fmt.Fprintln(os.Stderr, "coordinator: warning:", err)
	}
}
