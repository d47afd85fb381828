package coordinator

// A Definition is a kind of subagent, which delegate can start by name. It can
// only narrow what its parent may do.
type Definition struct {
	Name        string
	Description string // tells the parent when to use it
	Prompt      string // is added to its system prompt

	// Model names its model, for [Options].Models. Empty means the default.
	Model string

	// Tools lists the helpers that it may call: by name, by namespace, such as
	// "mcp.server", or "*". Nil means all of its parent's. It always has
	// taskComplete, resolve, sleep and the todos, unless its parent doesn't.
	Tools []string

	// Spawns lists the definitions that it may start, or "*". Nil means all
	// that its parent may. It needs delegate among its Tools to start any.
	Spawns []string
}
