package dispatch_test

import (
	"context"
	"encoding/json"
	"errors"
	"os/exec"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/bus"
	"github.com/berth/berth/coordinator/local"
	"github.com/berth/berth/internal/execution"
	"github.com/berth/berth/internal/message"
	"github.com/berth/berth/internal/protocol"
	"github.com/berth/berth/internal/testbed"
)

func TestWhatTheRunnerSendsIsBoundedAgain(t *testing.T) {
	t.Parallel()
	flood := "\x1b]0;title\a" + strings.Repeat("é", 5000)
	executor, _ := withRogue(t, bus.Limits{Result: 2048, Live: 1000}, func(msg protocol.Down, send func(protocol.Up)) {
		send(protocol.Up{Result: &protocol.Result{Job: "another", Status: execution.StatusOK}})
		for range 1000 {
			send(protocol.Up{Output: &protocol.Output{Job: msg.Run.ID, Text: flood}})
		}
		send(protocol.Up{Result: &protocol.Result{Job: msg.Run.ID, Status: "great", Output: flood, Live: flood, Artifact: "/artifacts/../etc/passwd",
			Images: []message.Image{{MediaType: "image/png", Data: []byte("<script>")}}}})
		send(protocol.Up{Result: &protocol.Result{Job: msg.Run.ID, Status: execution.StatusOK}})
	})

	var live string
	got, err := executor.Execute(t.Context(), execution.Job{Output: func(text string) { live += text }})
	got.DurationMS = 0
	if want := (execution.Result{Status: execution.StatusError, Output: strings.Repeat("é", 1024), Truncated: true}); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %.200v, %v", got, err)
	}
	if live == "" || len(live) > 4000 || strings.Trim(live, "é") != "" {
		t.Errorf("the live output has %d bytes: %.50q", len(live), live)
	}
}

func TestOnlyTheJobsHelpersCanBeCalled(t *testing.T) {
	t.Parallel()
	var replies []string
	executor, _ := withRogue(t, bus.Limits{}, func(msg protocol.Down, send func(protocol.Up)) {
		if msg.Run != nil {
			send(protocol.Up{Call: &protocol.Call{Job: "finished", ID: 1, Helper: "allowed"}})
			send(protocol.Up{Call: &protocol.Call{Job: msg.Run.ID, ID: 2, Helper: "forbidden"}})
			send(protocol.Up{Call: &protocol.Call{Job: msg.Run.ID, ID: 3, Helper: "allowed"}})
			return
		}
		replies = append(replies, string(msg.Reply.Value)+msg.Reply.Error)
		if msg.Reply.ID == 3 {
			send(protocol.Up{Result: &protocol.Result{Job: msg.Reply.Job, Status: execution.StatusOK, Output: strings.Join(replies, ", ")}})
		}
	})
	got, err := executor.Execute(t.Context(), execution.Job{
		Helpers: []string{"allowed"},
		Call:    func(_ context.Context, call execution.Call) { call.Reply(json.RawMessage("42"), nil) },
	})
	if err != nil || got.Output != "this script has no such helper, 42" {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestAJobIsCheckedAfterAReconnect(t *testing.T) {
	t.Parallel()
	executor, _ := withRogue(t, bus.Limits{}, func(msg protocol.Down, send func(protocol.Up)) {
		if msg.Run != nil {
			send(protocol.Up{Hello: true}) // as if the result had been lost
		} else {
			send(protocol.Up{Result: &protocol.Result{Job: msg.Check, Status: execution.StatusOK, Output: "kept"}})
		}
	})
	if got, err := executor.Execute(t.Context(), execution.Job{}); err != nil || got.Output != "kept" {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestASilentRunnerIsKilled(t *testing.T) {
	t.Parallel()
	for want, scriptTime := range map[execution.Status]time.Duration{
		execution.StatusTimeout: time.Millisecond, execution.StatusCancelled: time.Hour,
	} {
		t.Run(string(want), func(t *testing.T) {
			t.Parallel()
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			executor, node := withRogue(t, bus.Limits{ScriptTime: scriptTime}, func(protocol.Down, func(protocol.Up)) {
				if want == execution.StatusCancelled {
					cancel()
				}
			})
			executor.SetTimeouts(brisk, 5)
			must(t, executor.Start(ctx))
			if got, err := executor.Execute(ctx, execution.Job{}); err != nil || got.Status != want || node.stops.Load() != 1 {
				t.Errorf("got %+v, %v after %d stops", got, err, node.stops.Load())
			}
		})
	}
}

func TestADeadSandboxInterruptsItsJobAndIsReplaced(t *testing.T) {
	t.Parallel()
	session := testbed.Open(t, local.Options{})
	got, err := session.Execute(t.Context(), execution.Job{
		Script: `await bash("echo ran >> ~/count; echo started; sleep 1000")`,
		Output: func(string) {
			if out, err := exec.Command("docker", "kill", "berth-"+session.ID()).CombinedOutput(); err != nil {
				t.Errorf("docker kill: %v: %s", err, out)
			}
		},
	})
	if err != nil || got.Status != execution.StatusInterrupted {
		t.Fatalf("got %+v, %v", got, err)
	}
	if got, err := session.Execute(t.Context(), execution.Job{Script: `return await bash("cat ~/count")`}); err != nil || got.Output != "ran\n" {
		t.Errorf("the next script gave %+v, %v", got, err)
	}

	if err := session.Close(); err != nil {
		t.Fatal(err)
	}
	if _, err := session.Execute(t.Context(), execution.Job{}); !errors.Is(err, local.ErrClosed) {
		t.Errorf("after Close: %v", err)
	}
}
