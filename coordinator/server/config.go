package server

import (
	"log/slog"
	"time"

	"github.com/berth/berth/bus"
	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/provider"
)

// Config describes a [Server]. Its zero fields mean the defaults. The
// coordinators of one cluster should have the same.
type Config struct {
	// Replicas is how many NATS servers keep what is stored. The default is 1.
	Replicas int

	// Alone says that no other coordinator uses the store, so that what an
	// earlier one left can be taken over without a wait.
	Alone bool

	// Lease is how long a coordinator may be silent before others take its
	// sessions. The default is 8 seconds.
	Lease time.Duration

	// NodeTimeout is how long a node may be silent before its sessions go on
	// elsewhere, from their last snapshots. The default is 30 seconds.
	NodeTimeout time.Duration

	// AdminKey manages tenants. Without one, the first start makes one: see
	// [Server.NewAdminKey].
	AdminKey string

	// SecretKey encrypts tenants' secrets and provider keys. Without one, they
	// can't be stored.
	SecretKey string

	// Models and Images are what a session may choose from, unless its tenant
	// has lists of its own. The first of each is the default.
	Models, Images []string

	// Provider returns a model. An account's empty fields are the server's.
	Provider func(account Account, model string) (provider.Provider, error)

	// SubagentModel is for the subagents of tenants that may use it.
	SubagentModel string

	// Embedder returns the embedder for search. An account's empty fields are
	// the server's. Without it, Agent.Embedder serves the tenants that have no
	// base URL or key of their own; with neither, search goes by keywords.
	Embedder func(account Account) (provider.Embedder, error)

	// EmbeddingCache bounds the bytes of all tenants' cached embeddings. The
	// default is 2 GiB.
	EmbeddingCache int64

	// Agent shapes every session's agent. Its Log, Attended, Agents,
	// SubagentModel and Models are ignored.
	Agent coordinator.Options

	// Plugins are directories of commands, agents and skills for every session.
	Plugins []string

	Sandbox Sandbox

	// MaxTasks bounds the tasks that this coordinator runs at once. Others
	// wait, and tenants take turns. The default is 64.
	MaxTasks int

	// MaxUpload bounds a file or an archive that is put. The default is 1 GiB.
	MaxUpload int64

	// MaxLog bounds the bytes of a session's log. The default is 256 MiB.
	MaxLog int64

	// IdleTimeout stops an unused container. The default is 10 minutes.
	IdleTimeout time.Duration

	// Retention deletes a session that has not been used for this long. By
	// default, sessions are kept.
	Retention time.Duration

	// Log gets no key, secret, prompt or script. The default discards.
	Log *slog.Logger
}

// An Account is a tenant's own way to a model.
type Account struct {
	Provider string // "compat" or "openai"
	BaseURL  string
	Key      string
}

// Sandbox describes every session's sandbox.
type Sandbox struct {
	Runtime string
	Memory  int64
	CPUs    float64
	Pids    int64

	// Disk bounds the bytes of a session's files. The default is 10 GiB.
	Disk int64

	// Shell is the program, and any arguments, that runs each command with -c.
	Shell  []string
	Env    map[string]string
	Limits bus.Limits

	// AllowHosts is what a tenant without a list of its own may reach. Unless
	// it is empty, no tenant may reach more.
	AllowHosts []string

	// Secrets are usable in each session that may reach their hosts.
	Secrets []Secret

	MaxConnections int
	MaxBytes       int64
}

// A Secret is a credential that the proxy puts into requests to one host.
type Secret struct {
	Name, Value, Host, Header string
}
