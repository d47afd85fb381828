package event

import (
	"github.com/berth/berth/bus"

	"github.com/berth/berth/internal/execution"
)

// Embedding counts tokens that a script's searches had embedded. They are in no
// [Usage]. It comes before the script's result, and once a minute until then.
// What the cache had costs nothing, and gives no event.
type Embedding struct {
	Header
	Job    string `json:"job"`
	Model  string `json:"model"`
	Tokens int    `json:"tokens"` // since the script's last such event
}

// ScriptStart is stored before its script is sent to the sandbox.
type ScriptStart struct {
	Header
	Job    string            `json:"job"`
	Script string            `json:"script"`
	Text   map[string]string `json:"text,omitempty"`

	// Call is the model's tool call. A script from Agent.Exec has none.
	Call string `json:"call,omitempty"`
}

// OutputDelta is a piece of what a running script or its commands print.
type OutputDelta struct {
	Header
	Job  string `json:"job"`
	Text string `json:"text"`
}

// ScriptResult ends a script. Every [ScriptStart] gets exactly one.
type ScriptResult struct {
	Header
	Job  string `json:"job"`
	Call string `json:"call,omitempty"`
	execution.Result
}

// TodosChanged holds the whole todo list after a change.
type TodosChanged struct {
	Header
	Todos []Todo `json:"todos"`
}

// A Todo is one entry of an agent's todo list.
type Todo struct {
	ID        int    `json:"id"`
	Text      string `json:"text"`
	Completed bool   `json:"completed"`
}

// ActionKind says which checkpoint owns a deferred action.
type ActionKind string

// The kinds of deferred action.
const (
	// ActionDecision waits for the model to call resolve.
	ActionDecision ActionKind = "decision"

	// ActionCleanup runs at the end of the script that caused it.
	ActionCleanup ActionKind = "cleanup"
)

// ActionPending pushes a deferred action on the agent's stack.
type ActionPending struct {
	Header
	ID    string     `json:"id"`
	Label string     `json:"label"`
	Kind  ActionKind `json:"kind"`

	// Helper is the one that pushed the action, and Data is all that it needs
	// to resolve a decision, even in another process.
	Helper string `json:"helper"`
	Data   string `json:"data,omitempty"`
}

// Outcome says what became of a deferred action.
type Outcome string

// The outcomes of a decision, and then those of a clean-up.
const (
	OutcomeApplied   Outcome = "applied"
	OutcomeDiscarded Outcome = "discarded"

	OutcomeDone   Outcome = "done"
	OutcomeFailed Outcome = "failed"
	OutcomeLost   Outcome = "lost" // its process died, so it may not have run
)

// ActionResolved takes a deferred action off the stack.
type ActionResolved struct {
	Header
	ID      string  `json:"id"`
	Label   string  `json:"label"`
	Outcome Outcome `json:"outcome"`
	Reason  string  `json:"reason,omitempty"`

	// Error is what went wrong in a clean-up or a discard.
	Error string `json:"error,omitempty"`
}

// ApprovalRequested holds up a helper call until Agent.Approve answers it.
type ApprovalRequested struct {
	Header
	ID     string `json:"id"`
	Job    string `json:"job"`
	Helper string `json:"helper"`

	// Args is the JSON array of the call's arguments, whole.
	Args string `json:"args"`
}

// ApprovalResolved follows every [ApprovalRequested].
type ApprovalResolved struct {
	Header
	ID     string `json:"id"`
	Allow  bool   `json:"allow"`
	Reason string `json:"reason,omitempty"` // why, if no person answered
}

// Egress reports a connection out of the sandbox, or under a flood several. Its
// Agent is the one whose script was running, which need not have made it.
type Egress struct {
	Header
	bus.Egress
}
