package helper

// The helpers that the model is told about.
var (
	ReadFile = declare[ReadFileArgs, *string](Decl{
		Name: "readFile", Bare: []string{"path"},
		Doc: "Exact text, or null if the file is missing. Lines count from 1, and endLine is included.",
	})
	WriteFile = declare[WriteFileArgs, None](Decl{
		Name: "writeFile", Bare: []string{"path", "content"},
		Doc: "Creates or replaces a file, and its parent directories.",
	})
	RemoveFile = declare[PathArgs, None](Decl{Name: "removeFile", Bare: []string{"path"}})
	RenameFile = declare[RenameFileArgs, None](Decl{Name: "renameFile", Bare: []string{"from", "to"}})
	Ls         = declare[LsArgs, []string](Decl{Name: "ls", Bare: []string{"path"}})
	Glob       = declare[GlobArgs, []string](Decl{
		Name: "glob", Bare: []string{"pattern"},
		Doc: `Sorted paths that match, such as "src/**/*.{js,ts}".`,
	})
	Rg = declare[RgArgs, string](Decl{
		Name: "rg", Bare: []string{"pattern"},
		Doc: `Searches files that Git doesn't ignore for a regular expression. Gives path:line:text, or "".`,
	})
	Bash = declare[BashArgs, string](Decl{
		Name: "bash", Bare: []string{"command"},
		Doc: "Runs a command in a new shell, and gives stdout and stderr merged. On failure it throws an " +
			"Error with exitCode and output. A process started with & keeps running.",
	})
	Sleep = declare[SleepArgs, None](Decl{Name: "sleep", Bare: []string{"ms"}})

	ListTodos = declare[None, []Todo](Decl{
		Name: "listTodos", Side: InCoordinator,
		Doc: "Your todo list, which the user sees. It lasts between scripts.",
	})
	AddTodo      = declare[AddTodoArgs, Todo](Decl{Name: "addTodo", Side: InCoordinator, Bare: []string{"text"}})
	UpdateTodo   = declare[UpdateTodoArgs, Todo](Decl{Name: "updateTodo", Side: InCoordinator, Bare: []string{"id"}})
	ClearTodos   = declare[None, None](Decl{Name: "clearTodos", Side: InCoordinator})
	TaskComplete = declare[TaskCompleteArgs, None](Decl{
		Name: "taskComplete", Side: InCoordinator, Bare: []string{"summary"},
		Doc: "Ends the task once this script succeeds. The user reads the summary.",
	})
)

// The helpers of the coordinator's own scripts, which look at the workspace
// before and after a task.
var (
	MarkWorkspace    = declare[None, None](Decl{Name: "__markWorkspace"})
	WorkspaceChanges = declare[None, Changes](Decl{Name: "__workspaceChanges"})
)

// Builtin returns the helpers that the model is told about, in a fixed order.
func Builtin() []*Decl {
	return []*Decl{
		ReadFile.Decl, WriteFile.Decl, RemoveFile.Decl, RenameFile.Decl,
		Ls.Decl, Glob.Decl, Rg.Decl, Bash.Decl, Sleep.Decl,
		ListTodos.Decl, AddTodo.Decl, UpdateTodo.Decl, ClearTodos.Decl, TaskComplete.Decl,
	}
}
