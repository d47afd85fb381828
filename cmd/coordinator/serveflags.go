package main

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/berth/berth/coordinator/local"
	"github.com/berth/berth/coordinator/server"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/provider"
	"github.com/berth/berth/sandbox/node"
)

const groupService = "Service:"

// logFlags choose how a service logs.
type logFlags struct {
	json  bool
	level slog.Level
}

func (l *logFlags) list() []cli.Flag {
	isJSON := func(text string) (bool, error) {
		if text = strings.ToLower(text); text != "text" && text != "json" {
			return false, errors.New("it must be text or json")
		}
		return text == "json", nil
	}
	level := func(text string) (level slog.Level, err error) {
		if level.UnmarshalText([]byte(text)) != nil {
			err = errors.New("it must be debug, info, warn or error")
		}
		return level, err
	}
	return []cli.Flag{
		parsedFlag("", "log-format", "log as `FORMAT`: text or json", "text", &l.json, isJSON),
		parsedFlag("", "log-level", "log from `LEVEL` up: debug, info, warn or error", "info", &l.level, level),
	}
}

func (l *logFlags) logger() *slog.Logger {
	opts := &slog.HandlerOptions{Level: l.level}
	if l.json {
		return slog.New(slog.NewJSONHandler(os.Stderr, opts))
	}
	return slog.New(slog.NewTextHandler(os.Stderr, opts))
}

// nodeFlags say how much of this machine sessions get.
type nodeFlags struct {
	capacity, pool int
}

func (n *nodeFlags) list() []cli.Flag {
	n.pool = 2
	return []cli.Flag{
		amountFlag(groupService, "capacity", "give sessions `N` containers at once", "128", &n.capacity, parseCount),
		parsedFlag(groupService, "pool", "keep `N` containers warm", "2", &n.pool, orZero(parseCount[int])),
	}
}

// serveFlags are the flags of serve.
type serveFlags struct {
	listen       string
	tlsCert      string
	tlsKey       string
	drainTimeout time.Duration
	noNode       bool

	log     logFlags
	nats    natsFlags
	node    nodeFlags
	session sessionFlags
	model   modelFlags
	config  server.Config // as far as a flag can set it directly
}

func (f *serveFlags) list() []cli.Flag {
	f.listen, f.drainTimeout = defaultListen, 30*time.Second
	config := &f.config
	return slices.Concat([]cli.Flag{
		configFlag(),
		dataDirFlag(&f.session.opts.DataDir),
		pluginFlag(),
		parsedFlag(groupService, "listen", "serve HTTP on `HOST:PORT`", defaultListen, &f.listen, parseAddress),
		stringFlag(groupService, "tls-cert", "serve HTTPS with the PEM certificate chain in `FILE`", &f.tlsCert),
		stringFlag(groupService, "tls-key", "the certificate's key is in `FILE`", &f.tlsKey),
		parsedFlag(groupService, "drain-timeout", "before stopping, give tasks `TIME` to end", "30s", &f.drainTimeout, orZero(parseDuration)),
		amountFlag(groupService, "idle-timeout", "stop a container that is unused for `TIME`", "10m", &config.IdleTimeout, parseDuration),
		parsedFlag(groupService, "retention", "delete a session that is unused for `TIME`, such as 30d", "never", &config.Retention, orZero(parseDuration)),
		amountFlag(groupService, "max-tasks", "run `N` tasks at once, and queue the rest", "64", &config.MaxTasks, parseCount),
		amountFlag(groupService, "max-upload", "`SIZE` of a file or an archive that is put", "1g", &config.MaxUpload, parseSize),
		amountFlag(groupService, "max-log", "`SIZE` of one session's log", "256m", &config.MaxLog, parseSize),
		boolFlag(groupCluster, "no-node", "run no sandboxes here, and need no Docker", &f.noNode),
		amountFlag(groupCluster, "replicas", "keep data on `N` NATS servers", "1", &config.Replicas, parseCount),
		parsedFlag(groupCluster, "lease", "take over from a coordinator that is silent for `TIME`", "8s", &config.Lease, parseSilence),
		parsedFlag(groupCluster, "node-timeout", "move the sessions of a node that is silent for `TIME`", "30s", &config.NodeTimeout, parseSilence),
		amountFlag(groupSandbox, "disk", "`SIZE` of a session's files", "10g", &config.Sandbox.Disk, parseSize),
		listFlag(groupSandbox, "allow-image", "let sessions choose the image `NAME` besides --image"),
		listFlag(groupModel, "allow-model", "let sessions choose the model `NAME` besides --model"),
	}, f.log.list(), f.nats.list(), f.node.list(), f.session.sandboxFlags(), f.model.list(), loopFlags(&config.Agent), policyFlags(), mcpFlags())
}

func parseAddress(text string) (string, error) {
	_, port, _ := net.SplitHostPort(text)
	if n, err := parseCount[int](port); err != nil || n < 0 || n > 65535 {
		return "", errors.New("it must be HOST:PORT, such as 127.0.0.1:7420, or :7420 for every interface")
	}
	return text, nil
}

// serverConfig checks the flags, and returns what they say of the coordinator.
func (f *serveFlags) serverConfig(c *cli.Context, log *slog.Logger) (server.Config, error) {
	config := f.config
	if err := checkCluster(c); err != nil {
		return config, err
	}
	opts, err := f.session.options(c)
	if err != nil {
		return config, err
	}
	if err := checkSandbox(opts); err != nil {
		return config, err
	}
	switch _, err := f.model.build(opts.DataDir, ""); {
	case errors.Is(err, errNoModel):
		log.Warn("no model is set up, so only tenants with their own provider can run tasks")
	case err != nil:
		return config, err
	}
	switch embedder, err := f.model.embedder(); {
	case errors.Is(err, errNoEmbeddings):
		log.Warn("the server has no endpoint for embeddings, so only tenants with their own provider get them")
		fallthrough
	case embedder != nil:
		config.Embedder, config.EmbeddingCache = f.model.embedderOf, f.model.embeddingCache
	case err != nil:
		return config, err
	}

	config.Log, config.Plugins = log, c.StringSlice("plugin")
	config.AdminKey, config.SecretKey = variable(adminKeyVariable), variable(secretKeyVariable)
	config.Models = choices(f.model.mainModel(), words(c, "allow-model"))
	config.Images = choices(opts.Container.Image, words(c, "allow-image"))
	config.Provider, config.SubagentModel = f.provider, f.model.subagentModel
	config.Agent.Deny, config.Agent.Ask = words(c, "deny"), words(c, "ask")
	config.Sandbox = server.Sandbox{
		Runtime: opts.Container.Runtime, Memory: opts.Container.Memory, CPUs: opts.Container.CPUs, Pids: opts.Container.Pids,
		Disk: config.Sandbox.Disk, Shell: opts.Shell, Env: opts.Env, Limits: opts.Limits,
		AllowHosts: opts.Network.AllowHosts, MaxConnections: opts.Network.MaxConnections, MaxBytes: opts.Network.MaxBytes,
	}
	for _, secret := range opts.Network.Secrets {
		config.Sandbox.Secrets = append(config.Sandbox.Secrets, server.Secret(secret))
	}
	return config, nil
}

// checkSandbox refuses now what would otherwise fail in every session.
func checkSandbox(opts local.Options) error {
	egress, err := node.NewEgress(opts.Network)
	if err == nil {
		_, err = egress.Env(opts.Env)
	}
	return errors.Join(err, opts.Limits.Validate())
}

// choices returns first, and then the others without repeats.
func choices(first string, others []string) []string {
	all := []string{first}
	for _, name := range others {
		if !slices.Contains(all, name) {
			all = append(all, name)
		}
	}
	return all
}

// provider is [server.Config.Provider].
func (f *serveFlags) provider(tenant server.Account, model string) (provider.Provider, error) {
	if providers[tenant.Provider].hasLogin {
		return nil, fmt.Errorf("a tenant's provider can't be %s: use compat or openai", tenant.Provider)
	}
	p, err := f.model.open(f.session.opts.DataDir, f.model.accountOf(tenant), model)
	if errors.Is(err, errNoModel) {
		return nil, fault.Invalid.Errorf("no model is set up: the tenant needs a provider key, or the server OPENAI_API_KEY or --base-url")
	}
	return p, err
}
