package flags

import (
	"os"

	"github.com/urfave/cli/v2"

	"github.com/berth/berth/cmd/coordinator/internal/app"
	"github.com/berth/berth/cmd/coordinator/internal/stdio"
	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/catalog"
	"github.com/berth/berth/coordinator/mcptools"
)

// Model returns the flags that choose the models, those of [Embedding] included.
func Model(m *app.Models) []cli.Flag {
	return append(Embedding(m),
		modelFlag(app.DefaultModel+", or "+app.CopilotModel+" for copilot", "model", "use the model `NAME`",
			&m.Config.Model),
		modelFlag("--model", "subagent-model", "give subagents the model `NAME`", &m.SubagentModel),
		modelFlag("the model's", "reasoning-effort",
			"reason at `LEVEL`: none, minimal, low, medium, high, xhigh or max", &m.Config.ReasoningEffort),
	)
}

// Embedding returns the model flags that search depends on. Commands without a model have them too.
func Embedding(m *app.Models) []cli.Flag {
	return []cli.Flag{
		modelFlag("compat with a base URL, else openai", "provider",
			"use the provider `NAME`: compat, openai, codex or copilot", &m.Provider),
		modelFlag("$OPENAI_BASE_URL for compat and openai, else the provider's", "base-url",
			"reach the model's API at `URL`", &m.Config.BaseURL),
		Amount(GroupModel, "stall-timeout", "try again when the model is silent for `TIME`",
			"5m, or 30s for embeddings", &m.Config.StallTimeout, ParseDuration),
		modelFlag("none, so keywords only", "embedding-model",
			"let search rank by meaning, with the model `NAME`", &m.EmbeddingModel),
		modelFlag("--base-url", "embedding-base-url",
			"get embeddings from `URL`, with the key in "+app.EmbeddingKeyVariable, &m.EmbeddingURL),
		Amount(GroupModel, "embedding-cache", "`SIZE` of the embeddings that are kept",
			"2g", &m.EmbeddingCache, ParseSize),
	}
}

func modelFlag(defaultText, name, usage string, value *string) cli.Flag {
	flag := String(GroupModel, name, usage, value)
	flag.DefaultText = defaultText
	return flag
}

// Loop returns the flags that set the agent's system prompt and limits.
func Loop(opts *coordinator.Options) []cli.Flag {
	count := func(name, usage, shown string, value *int) cli.Flag {
		return Amount(GroupModel, name, usage, shown, value, ParseCount)
	}
	return []cli.Flag{
		String(GroupModel, "system", "add `TEXT` to the system prompt", &opts.System),
		Bool(GroupModel, "conversation", "end when the model answers without running a script", &opts.Conversation),
		count("max-turns", "stop an agent after `N` turns", "200", &opts.MaxTurns),
		count("max-attempts", "try each turn `N` times", "6", &opts.MaxAttempts),
		count("max-depth", "let subagents nest `N` deep", "2", &opts.MaxDepth),
		count("max-subagents", "let `N` subagents work at once", "8", &opts.MaxSubagents),
		count("token-budget", "stop a task after `N` tokens", "no limit", &opts.TokenBudget),
		count("context-window", "compact the history to fit in `N` tokens", "128000", &opts.ContextWindow),
	}
}

// Policy returns --deny and --ask.
func Policy() []cli.Flag {
	return []cli.Flag{
		List("", "deny", "refuse every call of `HELPER`"),
		List("", "ask", "ask before each call of `HELPER`"),
	}
}

// ApplyPolicy sets opts from the [Policy] flags.
func ApplyPolicy(c *cli.Context, opts *coordinator.Options) {
	opts.Deny, opts.Ask = Words(c, "deny"), Words(c, "ask")
}

// MCP returns the flags that declare MCP servers and web search.
func MCP() []cli.Flag {
	return []cli.Flag{
		List("", "mcp-config", "give scripts the tools of the MCP servers in `FILE`"),
		Bool(groupNetwork, "web-search", "give scripts webSearch, which sends queries to Exa", new(bool)),
		String(groupNetwork, "web-search-url", "send webSearch to the MCP server at `URL` instead", new(string)),
	}
}

// MCPConfig returns the servers that the [MCP] flags declare. The caller sets Workspace and Executor.
func MCPConfig(c *cli.Context) mcptools.Config {
	return mcptools.Config{
		Files:        c.StringSlice("mcp-config"),
		WebSearch:    c.Bool("web-search") || c.String("web-search-url") != "",
		WebSearchURL: c.String("web-search-url"),
		Warn:         stdio.Warn,
	}
}

// Plugin returns --plugin.
func Plugin() cli.Flag {
	return List("", "plugin", "add the commands, agents and skills in `DIR`")
}

// CatalogConfig returns where to look for commands, agents and skills. The caller sets Workspace and Executor.
func CatalogConfig(c *cli.Context) catalog.Config {
	return catalog.Config{
		Home:      os.Getenv("HOME"),
		ConfigDir: userConfigDir(),
		Plugins:   c.StringSlice("plugin"),
		Warn:      stdio.Warn,
	}
}
