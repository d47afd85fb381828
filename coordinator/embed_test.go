package coordinator_test

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/local"
	"github.com/berth/berth/internal/fakemodel"
	"github.com/berth/berth/internal/helper"
	"github.com/berth/berth/internal/testbed"
	"github.com/berth/berth/provider"
)

// embedsDirectly gives scripts, as embed, the call that a runner keeps for search.
type embedsDirectly struct{ *local.Session }

func (e embedsDirectly) Execute(ctx context.Context, job coordinator.Job) (coordinator.Result, error) {
	call := job.Call
	job.Helpers = append(job.Helpers, "embed")
	job.Call = func(ctx context.Context, c coordinator.Call) {
		if c.Helper == "embed" {
			c.Helper = helper.Embed.Name
		}
		call(ctx, c)
	}
	return e.Session.Execute(ctx, job)
}

type embedFunc func(texts []string) provider.Embeddings

func (embedFunc) Model() string { return "own" }

func (f embedFunc) Embed(_ context.Context, texts []string) (provider.Embeddings, error) {
	return f(texts), nil
}

func TestEmbed(t *testing.T) {
	dataDir, endpoint := local.DataDir(t.TempDir()), serve(t)
	session := embedsDirectly{testbed.Open(t, local.Options{DataDir: dataDir})}
	embedder, err := provider.NewEmbedder(provider.Config{BaseURL: endpoint.URL(), Model: "small"})
	must(t, err)
	agentWith := func(opts coordinator.Options, turns ...fakemodel.Turn) *coordinator.Agent {
		if opts.Embedder == nil {
			opts.Embedder = embedder
		}
		agent, _ := newAgent(t, session, opts, turns...)
		return agent
	}
	wantNoRequest := func(t *testing.T) {
		t.Helper()
		before := len(endpoint.EmbeddingRequests())
		t.Cleanup(func() {
			if n := len(endpoint.EmbeddingRequests()) - before; n != 0 {
				t.Errorf("the endpoint got %d requests", n)
			}
		})
	}
	const script = `await embed({texts: ["four"]}); return JSON.stringify(await embed({texts: ["eight ch", "four"]}))`

	t.Run("counts a script's tokens in one event", func(t *testing.T) {
		events := execute(t, agentWith(coordinator.Options{}), script, "small@")
		var got helper.Embeddings
		must(t, json.Unmarshal([]byte(only[*coordinator.ScriptResult](t, events).Output), &got))
		if len(got.Vectors) != 2 || !slices.Equal(got.Vectors[1], fakemodel.Embedding("four", 64)) {
			t.Errorf("got %v", got)
		}
		if e := only[*coordinator.Embedding](t, events); e.Tokens != 3 || e.Model != got.Model || outline(events) != "script.start embedding script.result" {
			t.Errorf("got %+v in %s", e, outline(events))
		}
	})
	t.Run("a second session embeds nothing again", func(t *testing.T) {
		wantNoRequest(t)
		agent, _ := newAgent(t, embedsDirectly{testbed.Open(t, local.Options{DataDir: dataDir})}, coordinator.Options{Embedder: embedder})
		if events := execute(t, agent, script, "small@"); len(all[*coordinator.Embedding](events)) != 0 {
			t.Errorf("got %s", outline(events))
		}
	})
	t.Run("refusals cost nothing", func(t *testing.T) {
		wantNoRequest(t)
		const one = `return embed({texts: ["new"]})`
		execute(t, agentWith(coordinator.Options{}), `return Object.keys(await embed()).join()`, "^model\n?$")
		execute(t, agentWith(coordinator.Options{}), `return embed({texts: Array(257).fill("a")})`, "one call may embed 256")
		execute(t, agentWith(coordinator.Options{}), `return embed({texts: ["a".repeat(1 << 20), "b"]})`, "one call may embed")
		execute(t, agentWith(coordinator.Options{Deny: []string{"search"}}), one, "no such helper")
		execute(t, agentWith(coordinator.Options{Ask: []string{"search"}}), `await search("a").catch(() => {}); `+one, "no search of this script was approved")
		agent, _ := newAgent(t, session, coordinator.Options{})
		execute(t, agent, one, "no such helper")
	})
	t.Run("an approved search embeds", func(t *testing.T) {
		agent := agentWith(coordinator.Options{Ask: []string{"search"}, Attended: true})
		var events []coordinator.Event
		for event, err := range agent.Exec(t.Context(), `await writeFile("a.txt", "approved words"); return search("approved")`, nil) {
			must(t, err)
			if e, ok := event.(*coordinator.ApprovalRequested); ok {
				must(t, agent.Approve(e.ID, true))
			}
			events = append(events, event)
		}
		only[*coordinator.Embedding](t, events)
	})
	t.Run("the budget stops the script and the task", func(t *testing.T) {
		turn := fakemodel.Script(`await embed({texts: ["long".repeat(1000)]}); await embed({texts: ["more"]})`)
		events, err := collect(agentWith(coordinator.Options{TokenBudget: 1000}, turn, done).Send(t.Context(), "go"))
		if output := only[*coordinator.ScriptResult](t, events).Output; !errors.Is(err, coordinator.ErrBudget) || !strings.Contains(output, "--token-budget") {
			t.Errorf("got %v, after %s", err, output)
		}
	})
	t.Run("a broken embedder fails only its call", func(t *testing.T) {
		for want, broken := range map[string]embedFunc{
			"panicked":        func([]string) provider.Embeddings { panic("oops") },
			"0 vectors for 2": func([]string) provider.Embeddings { return provider.Embeddings{} },
			"both 1 and 2":    func([]string) provider.Embeddings { return provider.Embeddings{Vectors: [][]float32{{1}, {1, 2}}} },
		} {
			execute(t, agentWith(coordinator.Options{Embedder: broken}), `return embed({texts: ["a", "b"]}).catch((e) => e.message)`, want)
		}
	})
}
