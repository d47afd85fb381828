package client

import "github.com/berth/berth/coordinator/internal/apitypes"

// A State says what a session is doing.
type State = apitypes.State

// The states. Later releases may add others.
const (
	StateIdle       = apitypes.StateIdle
	StateQueued     = apitypes.StateQueued
	StateRunning    = apitypes.StateRunning
	StateHibernated = apitypes.StateHibernated
)

// A Session is a workspace, a history and, while it is in use, a container.
type Session = apitypes.Session

// NewSession describes a session to create. It can only narrow what its tenant
// is allowed, and the zero value is the tenant's defaults.
type NewSession = apitypes.NewSession

// Git is a repository for the sandbox to clone into the workspace.
type Git = apitypes.Git

// A SessionPage is some of a tenant's sessions, newest first.
type SessionPage = apitypes.SessionPage

// A Script is the input of the execute tool.
type Script = apitypes.Script

// TenantSettings are what the operator decides for a tenant. A zero quota is no
// limit, and a nil list is the server's.
type TenantSettings = apitypes.TenantSettings

// NewTenant describes a tenant to create.
type NewTenant = apitypes.NewTenant

// A Tenant is a customer of the service. It never shows a secret.
type Tenant = apitypes.Tenant

// An Identity says who owns a key, and what its sessions may choose from.
type Identity = apitypes.Identity

// A Key is one of a tenant's API keys.
type Key = apitypes.Key

// A Secret is a credential that a tenant's sandboxes can use on one host, and
// never read.
type Secret = apitypes.Secret

// A DefinitionKind is a kind of Markdown file that a tenant gives its sessions.
type DefinitionKind = apitypes.DefinitionKind

// The kinds.
const (
	Commands = apitypes.Commands
	Agents   = apitypes.Agents
)

// A Definition is a tenant's own slash command or agent.
type Definition = apitypes.Definition

// Usage counts a tenant's work.
type Usage = apitypes.Usage

// A DayUsage is the work of one day.
type DayUsage = apitypes.DayUsage

// A UsageReport is what a tenant holds now, and what it has used.
type UsageReport = apitypes.UsageReport
