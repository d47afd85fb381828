// Package apitypes defines the bodies of the HTTP API, for the service and its
// client alike. Package client exports them under the same names.
package apitypes

import "time"

// A State says what a session is doing.
type State string

// The states. Later releases may add others.
const (
	StateIdle    State = "idle"
	StateQueued  State = "queued" // a message waits for its task to start
	StateRunning State = "running"

	// StateHibernated is idle, with the files in a snapshot and on no node.
	StateHibernated State = "hibernated"
)

// A Session is a workspace, a history and, while it is in use, a container.
type Session struct {
	ID    string `json:"id"`
	State State  `json:"state"`
	Node  string `json:"node" doc:"The node that holds the session's files, if one does."`

	Title      string `json:"title" doc:"The start of the first message."`
	LastStatus string `json:"last_status,omitempty" doc:"How the last task ended."`

	Parent string `json:"parent,omitempty" doc:"The session that this one was forked from."`

	Model      string   `json:"model"`
	Image      string   `json:"image"`
	AllowHosts []string `json:"allow_hosts"`

	Created time.Time `json:"created"`
	Updated time.Time `json:"updated"`
}

// NewSession describes a session to create. It can only narrow what its tenant
// is allowed, and the zero value is the tenant's defaults.
type NewSession struct {
	Model string `json:"model,omitempty"`
	Image string `json:"image,omitempty"`
	Git   *Git   `json:"git,omitempty"`

	// AllowHosts is all of the tenant's if it is nil, and none if it is empty.
	AllowHosts []string `json:"allow_hosts,omitzero" required:"false"`
}

// Git is a repository for the sandbox to clone into the workspace.
type Git struct {
	URL string `json:"url" doc:"An http or https URL, on a host that the session may reach."`
	Ref string `json:"ref,omitempty" doc:"A branch, a tag or a commit."`
}

// A SessionPage is some of a tenant's sessions, newest first.
type SessionPage struct {
	Sessions []Session `json:"sessions"`
	Next     string    `json:"next" doc:"The next page's after, or empty on the last."`
}

// A Script is the input of the execute tool.
type Script struct {
	Script string            `json:"script" doc:"The body of an async JavaScript function."`
	Text   map[string]string `json:"text,omitempty" doc:"Strings that reach the script untouched, as text.NAME."`
}
