package helper

// The helpers that the model is told about.
var (
	ReadFile = declare[ReadFileArgs, *string](Decl{
		Name: "readFile", bare: []string{"path"},
		Doc: "null if missing. Lines count from 1, inclusive.",
	})
	WriteFile = declare[WriteFileArgs, None](Decl{
		Name: "writeFile", bare: []string{"path", "content"},
		Doc: "Makes parent directories.",
	})
	RemoveFile = declare[PathArgs, None](Decl{Name: "removeFile", bare: []string{"path"}})
	RenameFile = declare[RenameFileArgs, None](Decl{Name: "renameFile", bare: []string{"from", "to"}})
	Ls         = declare[LsArgs, []string](Decl{Name: "ls", bare: []string{"path"}})
	Glob       = declare[GlobArgs, []string](Decl{Name: "glob", bare: []string{"pattern"}, Doc: `Such as "src/**/*.{js,ts}".`})
	Rg         = declare[RgArgs, string](Decl{
		Name: "rg", bare: []string{"pattern"},
		Doc: `Regex search of files not ignored by Git. Gives path:line:text, or "".`,
	})
	Bash = declare[BashArgs, string](Decl{
		Name: "bash", bare: []string{"command"},
		Doc: "A new shell each call. Gives stdout and stderr merged, or throws an Error with exitCode and output. " +
			"Processes started with & keep running.",
	})
	ApplyPatch = declare[ApplyPatchArgs, string](Decl{
		Name: "applyPatch", bare: []string{"patch"},
		Doc: "The way to edit files: a unified diff or *** Begin Patch envelope, applied whole or not at all. " +
			"preview gives the diff and leaves a pending action.",
	})
	Resolve = declare[ResolveArgs, string](Decl{
		Name: "resolve", Side: InCoordinator, bare: []string{"action"},
		Doc: "Decides the newest pending action.",
	})
	ReadNotebook = declare[PathArgs, string](Decl{
		Name: "readNotebook", bare: []string{"path"},
		Doc: "Jupyter cells, numbered from 0, with outputs.",
	})
	EditNotebook = declare[EditNotebookArgs, string](Decl{Name: "editNotebook", bare: []string{"path"}})
	Python       = declare[PythonArgs, string](Decl{
		Name: "python", bare: []string{"code"},
		Doc: "A Jupyter kernel. State lasts between scripts. You see plots.",
	})
	Search = declare[SearchArgs, string](Decl{
		Name: "search", bare: []string{"query"},
		Doc: `Finds code by what it does: "where are retries scheduled?". For exact text, use rg.`,
	})
	Fetch = declare[FetchArgs, None](Decl{
		Name: "fetch", bare: []string{"url"},
		Doc:       "No streams.",
		signature: "fetch(url: string, init?: RequestInit): Promise<Response>",
	})
	FetchMarkdown = declare[URLArgs, string](Decl{Name: "fetchMarkdown", bare: []string{"url"}})
	GH            = declare[GHArgs, string](Decl{Name: "gh", bare: []string{"args"}, Doc: "The GitHub CLI, with no shell."})
	Delegate      = declare[DelegateArgs, string](Decl{
		Name: "delegate", Side: InCoordinator, bare: []string{"task"},
		Doc: "Gives the summary of a subagent, which shares the workspace but not this conversation. Several can run at once.",
	})
	Sleep = declare[SleepArgs, None](Decl{Name: "sleep", bare: []string{"ms"}})

	ListTodos = declare[None, []Todo](Decl{
		Name: "listTodos", Side: InCoordinator,
		Doc: "The user sees your todos, which last between scripts.",
	})
	AddTodo      = declare[AddTodoArgs, Todo](Decl{Name: "addTodo", Side: InCoordinator, bare: []string{"text"}})
	UpdateTodo   = declare[UpdateTodoArgs, Todo](Decl{Name: "updateTodo", Side: InCoordinator, bare: []string{"id"}})
	ClearTodos   = declare[None, None](Decl{Name: "clearTodos", Side: InCoordinator})
	TaskComplete = declare[TaskCompleteArgs, None](Decl{
		Name: "taskComplete", Side: InCoordinator, bare: []string{"summary"},
		Doc: "Ends the task once this script succeeds. The user reads the summary.",
	})
)

// The helpers that Berth's own parts use, which the model is not told about.
var (
	MarkWorkspace    = declare[None, None](Decl{Name: "__markWorkspace"})
	WorkspaceChanges = declare[None, Changes](Decl{Name: "__workspaceChanges"})

	// ProposePatch stores a preview, and ApplyPreview carries one out.
	ProposePatch = declare[Preview, None](Decl{Name: "__proposePatch", Side: InCoordinator})
	ApplyPreview = declare[Preview, string](Decl{Name: "__applyPreview"})

	// Approve succeeds once the user allows a call.
	Approve = declare[ApproveArgs, None](Decl{Name: "__approve", Side: InCoordinator})

	// Embed turns texts into vectors for search. A job has it only if there is an
	// embedder and search is allowed. It fails once it has waited long enough.
	Embed = declare[EmbedArgs, Embeddings](Decl{Name: "__embed", Side: InCoordinator})

	// MCP gives the server's answer as JSON.
	MCP = declare[MCPArgs, string](Decl{Name: "__mcp"})
)

// Builtin returns the helpers that the model is told about, in a fixed order.
func Builtin() []*Decl {
	return []*Decl{
		ReadFile.Decl, WriteFile.Decl, RemoveFile.Decl, RenameFile.Decl,
		Ls.Decl, Glob.Decl, Rg.Decl, Search.Decl, Bash.Decl, ApplyPatch.Decl, Resolve.Decl,
		ReadNotebook.Decl, EditNotebook.Decl, Python.Decl,
		Fetch.Decl, FetchMarkdown.Decl, GH.Decl, Delegate.Decl, Sleep.Decl,
		ListTodos.Decl, AddTodo.Decl, UpdateTodo.Decl, ClearTodos.Decl, TaskComplete.Decl,
	}
}

// Private returns the names of the sandbox's helpers that only Berth's own
// scripts may call, since they would be a way around a policy.
func Private() []string {
	return []string{MarkWorkspace.Name, WorkspaceChanges.Name, ApplyPreview.Name, MCP.Name}
}

// Unmetered reports whether a script's clock stands still while it waits for
// the named helper.
func Unmetered(name string) bool { return name == Delegate.Name || name == Approve.Name }
