package main

import (
	"os"

	"github.com/urfave/cli/v2"
	"golang.org/x/term"

	"github.com/berth/berth/cmd/coordinator/internal/chat"
	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/catalog"
	"github.com/berth/berth/coordinator/local"
	"github.com/berth/berth/provider"
)

// loopFlags are the flags that shape the agent's loop.
func loopFlags(opts *coordinator.Options) []cli.Flag {
	count := func(name, usage, shown string, value *int) cli.Flag {
		return amountFlag(groupModel, name, usage, shown, value, parseCount)
	}
	return []cli.Flag{
		stringFlag(groupModel, "system", "add `TEXT` to the system prompt", &opts.System),
		boolFlag(groupModel, "conversation", "end when the model answers without running a script", &opts.Conversation),
		count("max-turns", "stop an agent after `N` turns", "200", &opts.MaxTurns),
		count("max-attempts", "try each turn `N` times", "6", &opts.MaxAttempts),
		count("max-depth", "let subagents nest `N` deep", "2", &opts.MaxDepth),
		count("max-subagents", "let `N` subagents work at once", "8", &opts.MaxSubagents),
		count("token-budget", "stop a task after `N` tokens", "no limit", &opts.TokenBudget),
		count("context-window", "compact the history to fit in `N` tokens", "128000", &opts.ContextWindow),
	}
}

func policyFlags() []cli.Flag {
	return []cli.Flag{
		listFlag("", "deny", "refuse every call of `HELPER`"),
		listFlag("", "ask", "ask before each call of `HELPER`"),
	}
}

// applyPolicy sets what policyFlags say.
func applyPolicy(c *cli.Context, opts *coordinator.Options) {
	opts.Deny, opts.Ask = words(c, "deny"), words(c, "ask")
	opts.Attended = len(opts.Ask) > 0 && attended()
}

// attended reports whether someone can see a question and answer it.
func attended() bool {
	return term.IsTerminal(int(os.Stdin.Fd())) && term.IsTerminal(int(os.Stderr.Fd()))
}

// asking adds the questions of --ask to a renderer, where someone can answer.
func asking(agent chat.Agent, attended bool, out renderer) renderer {
	if !attended {
		return out
	}
	return chat.Asker(agent, os.Stdin, os.Stderr, out)
}

// chooseModels returns the main agent's model, and sets the subagents'.
func (m *modelFlags) chooseModels(dataDir local.DataDir, opts *coordinator.Options) (provider.Provider, error) {
	opts.Models = func(name string) (provider.Provider, error) { return m.build(dataDir, name) }
	model, err := opts.Models("")
	if err == nil && m.subagentModel != "" {
		opts.SubagentModel, err = opts.Models(m.subagentModel)
	}
	return model, err
}

// definitions returns the catalog's agents. Once the user has said what
// subagents run on, a repository doesn't get to choose something dearer.
func (m *modelFlags) definitions(found *catalog.Catalog) []coordinator.Definition {
	definitions := found.Agents()
	for _, entry := range found.AgentEntries() {
		for i := range definitions {
			if m.subagentModel != "" && entry.Source == catalog.Project && definitions[i].Name == entry.Name {
				definitions[i].Model = ""
			}
		}
	}
	return definitions
}
