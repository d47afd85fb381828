// Package prompt owns every word that the coordinator says to a model.
package prompt

import (
	_ "embed"
	"strings"
	"sync"
	"text/template"

	"github.com/berth/berth/bus/helper"
	"github.com/berth/berth/provider"
)

// ToolName is the name of the model's one tool.
const ToolName = "execute"

// Notices: in place of a result, or as a message of their own.
const (
	NoOutput        = "[The script printed nothing.]\n"
	NotRun          = "Not run: the task stopped before this call."
	Interrupted     = "[The coordinator died while the script ran. The script may have run in part, and was not run again. Background processes are gone.]\n"
	CallCut         = "the call was cut off at your limit of output tokens. Do the work in smaller steps"
	ReplyCut        = "Your reply was cut off at your limit of output tokens. Go on, in smaller steps."
	Idle            = "Go on with the task by calling execute. If it is done, or can't be done, say so with taskComplete(summary) in a script."
	Repeating       = "That same call has failed several times now. Read the error and try another way, or explain with taskComplete(summary) what stops you."
	Continue        = "Continue the task."
	Pending         = "Pending actions, newest first: %s. Decide each with resolve; taskComplete is refused until then."
	CleanupFailed   = "A clean-up failed after your last script: %v"
	InstructionsCut = "[AGENTS.md goes on. Read the rest with readFile.]"
)

var (
	//go:embed system.md
	systemText string
	system     = sync.OnceValue(func() *template.Template { return template.Must(template.New("system").Parse(systemText)) })

	//go:embed execute.json
	toolParameters []byte
)

// Settings are the parts of the system prompt that vary.
type Settings struct {
	Conversation bool
	Extra        string         // the operator's
	Instructions string         // the repository's
	Tools        []*helper.Decl // besides the built-in helpers
}

// System returns the system prompt. Equal settings give equal bytes, and what
// varies most comes last, so that providers can cache the prefix.
func System(settings Settings) string {
	settings.Extra, settings.Instructions = strings.TrimSpace(settings.Extra), strings.TrimSpace(settings.Instructions)
	var b strings.Builder
	err := system().Execute(&b, struct {
		Settings
		Helpers string
	}{settings, helper.TypeScript(append(helper.Builtin(), settings.Tools...))})
	if err != nil {
		panic(err) // the template and its data are fixed
	}
	return b.String()
}

// Tool returns the declaration of the model's one tool.
func Tool() provider.Tool {
	return provider.Tool{
		Name:        ToolName,
		Description: "Runs JavaScript in the sandbox, and gives its console output and returned value.",
		Parameters:  toolParameters,
	}
}
