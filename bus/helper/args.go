package helper

// None stands for the arguments of a helper that takes none, and for the
// result of one that returns nothing.
type None struct{}

// PathArgs are the arguments of a helper that takes only a path.
type PathArgs struct {
	Path string `json:"path"`
}

// ReadFileArgs are the arguments of readFile. Lines count from 1, both ends
// are included, and 0 leaves an end open.
type ReadFileArgs struct {
	Path      string `json:"path"`
	StartLine uint   `json:"startLine,omitempty"`
	EndLine   uint   `json:"endLine,omitempty"`
}

// WriteFileArgs are the arguments of writeFile.
type WriteFileArgs struct {
	Path    string `json:"path"`
	Content string `json:"content"`
}

// RenameFileArgs are the arguments of renameFile.
type RenameFileArgs struct {
	From string `json:"from"`
	To   string `json:"to"`
}

// LsArgs are the arguments of ls.
type LsArgs struct {
	Path string `json:"path,omitempty"`
}

// GlobArgs are the arguments of glob.
type GlobArgs struct {
	Pattern string `json:"pattern"`
}

// RgArgs are the arguments of rg.
type RgArgs struct {
	Pattern   string `json:"pattern"`
	Path      string `json:"path,omitempty"`
	Glob      string `json:"glob,omitempty"`
	FilesOnly bool   `json:"filesOnly,omitempty"`
	MaxLines  uint   `json:"maxLines,omitempty"`
}

// BashArgs are the arguments of bash.
type BashArgs struct {
	Command   string            `json:"command"`
	TimeoutMS float64           `json:"timeoutMs,omitempty"`
	Cwd       string            `json:"cwd,omitempty"`
	Env       map[string]string `json:"env,omitempty"`
}

// SleepArgs are the arguments of sleep.
type SleepArgs struct {
	MS float64 `json:"ms"`
}

// AddTodoArgs are the arguments of addTodo.
type AddTodoArgs struct {
	Text string `json:"text"`
}

// UpdateTodoArgs are the arguments of updateTodo.
type UpdateTodoArgs struct {
	ID        int     `json:"id"`
	Text      *string `json:"text,omitempty"`
	Completed *bool   `json:"completed,omitempty"`
}

// A Todo is what the todo helpers return.
type Todo struct {
	ID        int    `json:"id"`
	Text      string `json:"text"`
	Completed bool   `json:"completed"`
}

// TaskCompleteArgs are the arguments of taskComplete.
type TaskCompleteArgs struct {
	Summary string `json:"summary"`
}

// Changes is what happened to the workspace since it was marked.
type Changes struct {
	Files []Change `json:"files"`          // sorted by path
	More  int      `json:"more,omitempty"` // changes left out of Files

	// Git lists .git entries that are new, or whose configuration or hooks changed.
	Git []string `json:"git,omitempty"`
}

// A Change is one file that differs from the mark.
type Change struct {
	Path   string `json:"path"`
	Change string `json:"change"` // "added", "modified" or "deleted"
}
