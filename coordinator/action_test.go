package coordinator_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/local"
	"github.com/berth/berth/internal/fakemodel"
	"github.com/berth/berth/internal/proptest"
	"github.com/berth/berth/internal/testbed"
)

// A ledger is the outside world of two tools, hold and offer, which push a
// clean-up and a decision. A name with "!" makes its action fail.
type ledger struct {
	mu      sync.Mutex
	entries []string
}

func (l *ledger) note(what, name string) error {
	l.mu.Lock()
	l.entries = append(l.entries, what+" "+name)
	l.mu.Unlock()
	if strings.HasSuffix(name, "!!") {
		panic("broke")
	} else if strings.HasSuffix(name, "!") {
		return errors.New("broke")
	}
	return nil
}

// take returns what has happened since it was last called.
func (l *ledger) take() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	text := strings.Join(l.entries, ", ")
	l.entries = nil
	return text
}

func (l *ledger) want(t *testing.T, want string) {
	t.Helper()
	if got := l.take(); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func (l *ledger) tools(t *testing.T) []coordinator.Tool {
	t.Helper()
	type named struct {
		Name string `json:"name"`
	}
	resolve := func(_ context.Context, d coordinator.Decision) (string, error) {
		return "", l.note(map[bool]string{true: "apply", false: "discard"}[d.Apply], d.Data)
	}
	return []coordinator.Tool{
		newTool(t, coordinator.ToolSpec{Name: "hold"}, func(_ context.Context, host *coordinator.ToolHost, args named) (struct{}, error) {
			host.Cleanup(args.Name, func(ctx context.Context) error { return errors.Join(ctx.Err(), l.note("clean", args.Name)) })
			return struct{}{}, nil
		}),
		newTool(t, coordinator.ToolSpec{Name: "offer", Resolve: resolve}, func(_ context.Context, host *coordinator.ToolHost, args named) (struct{}, error) {
			return struct{}{}, host.Propose(args.Name, args.Name)
		}),
	}
}

func TestActionsResolveAtTheirOwnCheckpoint(t *testing.T) {
	var world ledger
	session := testbed.Open(t, local.Options{})
	tools := world.tools(t)
	proptest.Check(t, func(t *rapid.T) {
		agent, err := coordinator.NewAgent(context.Background(), nil, session, coordinator.Options{Tools: tools})
		if err != nil {
			t.Fatal(err)
		}
		var want, decisions []string
		for i, steps := range rapid.SliceOfN(rapid.SliceOfN(rapid.SampledFrom([]string{"hold", "offer", "apply", "discard"}), 0, 6), 1, 3).Draw(t, "scripts") {
			var script strings.Builder
			var cleanups []string
			for j, step := range steps {
				name := fmt.Sprint(i, j)
				switch last := len(decisions) - 1; {
				case step == "hold":
					name += rapid.SampledFrom([]string{"", "!", "!!"}).Draw(t, "failure")
					cleanups = append([]string{"clean " + name}, cleanups...)
				case step == "offer":
					decisions = append(decisions, name)
				case last < 0:
					continue
				default:
					want, decisions = append(want, step+" "+decisions[last]), decisions[:last]
					step, name = "resolve", step
				}
				fmt.Fprintf(&script, "await %s(%q);", step, name)
			}
			script.WriteString(rapid.SampledFrom([]string{"return", "throw 1"}).Draw(t, "ending"))
			if _, err := collect(agent.Exec(context.Background(), script.String(), nil)); err != nil {
				t.Fatal(err)
			}
			want = append(want, cleanups...)
		}
		for _, name := range slices.Backward(decisions) {
			want = append(want, "discard "+name)
		}
		err = errors.Join(agent.Close(context.Background()), agent.Close(context.Background()))
		if got := world.take(); err != nil || got != strings.Join(want, ", ") {
			t.Fatalf("got %q, %v; want %q", got, err, want)
		}
	})
}

func TestPendingActionsHoldUpTheTask(t *testing.T) {
	var world ledger
	agent, server := newAgent(t, testbed.Open(t, local.Options{}), coordinator.Options{Tools: world.tools(t)},
		fakemodel.Script(`await taskComplete("too soon"); await offer("a"); await hold("h!"); await offer("b!")`),
		done,
		fakemodel.Script(`await resolve("apply")`),
		fakemodel.Script(`console.log(await resolve("discard")); return resolve({action: "apply", reason: "fine"})`),
		fakemodel.Script(`await resolve("apply")`),
		fakemodel.Script(`await resolve("approve")`),
		done)
	complete(t, agent, "go")
	world.want(t, "clean h!, apply b!, discard b!, apply a")
	wantEach(t, told(server, "tool"), "nothing", `refused while actions are pending: "b!", "a"`, "still pending",
		"Discarded: b!, with an error: broke\nApplied: a", "no action is pending", `must be "apply" | "discard"`)
	wantEach(t, told(server, "user")[1:], "h!: broke\nPending", `"b!", "a"`, `"b!", "a"`)
}

func TestStoppingUnwindsTheWholeStack(t *testing.T) {
	session := testbed.Open(t, local.Options{})
	for _, how := range []string{"cancel", "close"} {
		t.Run(how, func(t *testing.T) {
			var world ledger
			agent, _ := newAgent(t, session, coordinator.Options{Tools: world.tools(t)},
				fakemodel.Script(`await offer("a")`),
				fakemodel.Script(`await hold("b"); await offer("c!"); await hold("d!!"); console.log("ready"); await sleep(1e6)`))
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			var outcomes []string
			for event, err := range agent.Send(ctx, "go") {
				if err != nil && !errors.Is(err, context.Canceled) {
					t.Fatal(err)
				}
				switch e := event.(type) {
				case *coordinator.OutputDelta:
					if how == "close" {
						must(t, agent.Close(t.Context()))
					}
					cancel()
				case *coordinator.ActionResolved:
					outcomes = append(outcomes, string(e.Outcome))
				}
			}
			world.want(t, "clean d!!, discard c!, clean b, discard a")
			wantEach(t, outcomes, "failed", "discarded", "done", "discarded")
			if _, err := collect(agent.Exec(t.Context(), "1", nil)); errors.Is(err, coordinator.ErrClosed) != (how == "close") {
				t.Errorf("afterwards, got %v", err)
			}
		})
	}
}

func TestPreviewedPatchSurvivesAResume(t *testing.T) {
	var world ledger
	opts := local.Options{Dir: testbed.Workspace(t, map[string]string{"f": "old\n"}), DataDir: local.DataDir(t.TempDir())}
	wantFile := func(want string) {
		t.Helper()
		if got, _ := os.ReadFile(filepath.Join(opts.Dir, "f")); string(got) != want {
			t.Errorf("the file has %q, want %q", got, want)
		}
	}
	session := testbed.Open(t, opts)
	agent, _ := newAgent(t, session, coordinator.Options{Log: session.Log(), Tools: world.tools(t)})
	execute(t, agent, `await offer("kept"); return applyPatch("--- a/f\n+++ b/f\n@@ -1 +1 @@\n-old\n+new\n", {preview: true})`, `-old\n\+new`)
	execute(t, agent, `await applyPatch("--- a/f\n+++ b/f\n@@ -1 +1 @@\n-absent\n+new\n", {preview: true})`, `Error: applyPatch`)
	wantFile("old\n")
	must(t, session.Close())

	opts.Resume = session.ID()
	session = testbed.Open(t, opts)
	agent, _ = newAgent(t, session, coordinator.Options{Log: session.Log(), Tools: world.tools(t)})
	execute(t, agent, `await writeFile("f", "old\nmore\n"); await resolve("apply")`, `changed.*still pending`)
	wantFile("old\nmore\n")
	execute(t, agent, `await writeFile("f", "old\n"); await resolve("apply"); await resolve("apply"); await taskComplete("")`, `^$`)
	wantFile("new\n")
	world.want(t, "apply kept")
}
