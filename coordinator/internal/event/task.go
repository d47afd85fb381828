package event

// TaskStart opens a task.
type TaskStart struct {
	Header
	Session  string `json:"session"`
	Provider string `json:"provider"`
	Model    string `json:"model"`
}

// Warning tells the user of trouble that doesn't stop the task.
type Warning struct {
	Header
	Text string `json:"text"`
}

// GitState has the branch and state of the repository as the model is told them.
// A session has at most one, so that its system prompt stays the same.
type GitState struct {
	Header
	Text string `json:"text"`
}

// SubagentStart opens the events of a subagent, and has its number in Agent.
// Subagents count from 1 in each session, and their events interleave.
type SubagentStart struct {
	Header
	Parent int    `json:"parent"`
	Name   string `json:"name"` // of its definition, if it has one
	Task   string `json:"task"`
	Model  string `json:"model"`
}

// SubagentComplete closes the events of a subagent.
type SubagentComplete struct {
	Header
	Status  TaskStatus `json:"status"`
	Summary string     `json:"summary"`
	Error   string     `json:"error,omitempty"`
}

// FilesChanged lists what a task did to the workspace, leaving out files that
// Git ignores. It comes just before [TaskFinished], and only if there is
// something to tell. The sandbox makes the list, so hostile code can falsify it.
type FilesChanged struct {
	Header
	Files []FileChange `json:"files"`

	// More counts the changes that Files has no room for.
	More int `json:"more,omitempty"`

	// Git lists .git entries that are new, or whose configuration or hooks
	// changed. Git run there on the host may execute code from the sandbox.
	Git []string `json:"git,omitempty"`
}

// A FileChange is one file that a task touched.
type FileChange struct {
	Path   string `json:"path"`
	Change string `json:"change"` // "added", "modified" or "deleted"
}

// WorkspaceLost says that the session's sandbox is gone with its node, and that
// the files are back at the last snapshot. The model is told Text.
type WorkspaceLost struct {
	Header
	Node string `json:"node"`

	// Snapshot is the last event whose work is kept, or 0 if there was no snapshot.
	Snapshot uint64 `json:"snapshot"`

	// Jobs are the scripts whose changes are gone, and Uploads the paths that
	// were put since; "." is an archive. More counts those that have no room here.
	Jobs    []string `json:"jobs"`
	Uploads []string `json:"uploads"`
	More    int      `json:"more,omitempty"`

	Text string `json:"text"`
}

// TaskStatus says how a task ended.
type TaskStatus string

// The ways a task ends.
const (
	TaskCompleted TaskStatus = "completed"
	TaskFailed    TaskStatus = "failed"
	TaskCancelled TaskStatus = "cancelled"
)

// TaskFinished closes a task.
type TaskFinished struct {
	Header
	Status  TaskStatus `json:"status"`
	Summary string     `json:"summary"`
	Error   string     `json:"error"`
}
