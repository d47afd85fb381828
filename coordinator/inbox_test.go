package coordinator_test

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"
	"testing"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/local"
	"github.com/berth/berth/internal/fakemodel"
	"github.com/berth/berth/internal/testbed"
	"github.com/berth/berth/provider"
)

// queued is a context that tells when Steer has begun to wait on it.
type queued struct {
	context.Context
	waiting func()
}

func (q queued) Done() <-chan struct{} {
	q.waiting()
	return q.Context.Done()
}

// steer returns once the message is queued. Its error comes later.
func steer(ctx context.Context, agent *coordinator.Agent, text string) <-chan error {
	waiting, result := make(chan struct{}), make(chan error, 1)
	go func() { result <- agent.Steer(queued{ctx, sync.OnceFunc(func() { close(waiting) })}, text) }()
	<-waiting
	return result
}

// after is a turn that runs first, and then next.
func after(first func(), next fakemodel.Turn) fakemodel.Turn {
	return func(w http.ResponseWriter, r *http.Request) {
		first()
		next(w, r)
	}
}

func TestSteer(t *testing.T) {
	var agent *coordinator.Agent
	results := make(chan (<-chan error), 4)
	say := func(texts ...string) func() {
		return func() {
			for _, text := range texts {
				ctx, withdraw := context.WithCancel(t.Context())
				t.Cleanup(withdraw)
				results <- steer(ctx, agent, text)
				if text == "never mind" {
					withdraw()
				}
			}
		}
	}
	agent, server := newAgent(t, testbed.Open(t, local.Options{}), coordinator.Options{},
		after(say("first", "never mind", "second"), fakemodel.Script("return 1")),
		after(say("one more thing"), fakemodel.Script(`await taskComplete("too soon")`)),
		done,
		after(say("too late"), fakemodel.Status(http.StatusUnauthorized, nil, "")))

	if err := agent.Steer(t.Context(), "early"); !errors.Is(err, coordinator.ErrIdle) {
		t.Errorf("with no task, got %v", err)
	}
	if got := summaryOf(t, agent, "go"); got != "done" {
		t.Errorf("the summary is %q", got)
	}
	for _, want := range []error{nil, context.Canceled, nil, nil} {
		if err := <-<-results; !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
	// The stand-in refuses a message between a call and its result.
	wantEach(t, told(server, "user"), "go", "first", "second", "one more thing")

	if _, err := collect(agent.Send(t.Context(), "again")); err == nil {
		t.Fatal("the task did not fail")
	}
	kept := slices.ContainsFunc(agent.History(), func(m provider.Message) bool { return m.Text == "too late" })
	if err := <-<-results; !errors.Is(err, coordinator.ErrIdle) || kept {
		t.Errorf("after the task failed, got %v, and the history has the message: %v", err, kept)
	}
}
