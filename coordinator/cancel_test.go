package coordinator_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/local"
	"github.com/berth/berth/internal/fakemodel"
	"github.com/berth/berth/internal/testbed"
	"github.com/berth/berth/provider"
)

var errDiskFull = errors.New("the disk is full")

// A sliceLog is a log as a user of the API might write one.
type sliceLog struct {
	events []coordinator.Event
	room   int // if above 0, it takes only that many events
}

func (l *sliceLog) Session() string { return "slice" }

func (l *sliceLog) Append(_ context.Context, event coordinator.Event) error {
	if l.room > 0 && len(l.events) == l.room {
		return errDiskFull
	}
	l.events = append(l.events, event)
	return nil
}

func (l *sliceLog) Events(context.Context) iter.Seq2[coordinator.Event, error] {
	return func(yield func(coordinator.Event, error) bool) {
		for _, event := range l.events {
			if !yield(event, nil) {
				return
			}
		}
	}
}

// playing returns an agent whose model answers the message "again" by completing
// the task, and any other with first. It refuses a call without one result.
func playing(t *testing.T, executor coordinator.Executor, log coordinator.Log, first fakemodel.Turn) *coordinator.Agent {
	t.Helper()
	server := fakemodel.StartFunc(func(r fakemodel.Request) fakemodel.Turn {
		if r.Messages[len(r.Messages)-1].Content == "again" {
			return done
		}
		return first
	})
	t.Cleanup(server.Close)
	model, err := provider.NewCompat(provider.Config{BaseURL: server.URL(), Model: "fake"})
	must(t, err)
	agent, err := coordinator.NewAgent(t.Context(), model, executor, coordinator.Options{Log: log})
	must(t, err)
	return agent
}

func TestCancel(t *testing.T) {
	endless := calling("", fakemodel.Execute(`await bash("echo started; sleep 1000")`), fakemodel.Execute(`return "second"`))
	streaming := func(w http.ResponseWriter, r *http.Request) {
		fakemodel.SSE(rawCall("", "return 1"))(w, r)
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	}
	tests := []struct {
		at      string
		turn    fakemodel.Turn
		results []coordinator.Status // nil where the script may or may not have started
	}{
		{"task.start", fakemodel.Stall(), []coordinator.Status{}},
		{"retry", fakemodel.Status(429, http.Header{"Retry-After": {"600"}}, ""), []coordinator.Status{}},
		{"script.delta", streaming, []coordinator.Status{}},
		{"model.turn", endless, nil},
		{"script.start", endless, []coordinator.Status{coordinator.StatusCancelled}},
		{"output.delta", endless, []coordinator.Status{coordinator.StatusCancelled}},
	}
	session := testbed.Open(t, local.Options{})
	for _, tt := range tests {
		for _, by := range []string{"context", "leaving"} {
			t.Run(tt.at+" by "+by, func(t *testing.T) {
				log := &sliceLog{}
				agent := playing(t, session, log, tt.turn)
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				var last error
				for event, err := range agent.Send(ctx, "go") {
					last = err
					if err == nil && event.Head().Type == tt.at {
						if by == "leaving" {
							break
						}
						cancel()
					}
				}

				if by == "context" && !errors.Is(last, context.Canceled) {
					t.Errorf("the sequence ended with %v", last)
				}
				if got := only[*coordinator.TaskFinished](t, log.events); got.Status != coordinator.TaskCancelled || len(all[*coordinator.Warning](log.events)) > 0 {
					t.Errorf("finished with %+v, after %s", got, outline(log.events))
				}
				hasStatus := func(r *coordinator.ScriptResult, s coordinator.Status) bool { return r.Status == s }
				if tt.results != nil && !slices.EqualFunc(all[*coordinator.ScriptResult](log.events), tt.results, hasStatus) {
					t.Errorf("want the results %v in: %s", tt.results, outline(log.events))
				}
				complete(t, agent, "again")
				wantSettled(t, log.events)
			})
		}
	}

	t.Run("a deadline, then no new message", func(t *testing.T) {
		agent, server := newAgent(t, session, coordinator.Options{}, done)
		ctx, cancel := context.WithDeadline(t.Context(), time.Time{})
		defer cancel()
		if _, err := collect(agent.Send(ctx, "go")); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
		complete(t, agent, "")
		wantEach(t, told(server, "user"), "go")
	})
}

// A log that stops taking events is also what a crash at that point leaves.
func TestLogFailsAtEachEvent(t *testing.T) {
	session := testbed.Open(t, local.Options{})
	const events = 10 // of the whole task
	for room := 1; room < events; room++ {
		t.Run(fmt.Sprint("after ", room), func(t *testing.T) {
			count := fmt.Sprintf(`await bash("echo >> /tmp/runs-%d")`, room)
			log := &sliceLog{room: room}
			turn := calling("", fakemodel.Execute(count+`; await addTodo("a")`), fakemodel.Execute(count+`; await taskComplete("done")`))
			sent, err := collect(playing(t, session, log, turn).Send(t.Context(), "go"))
			if !errors.Is(err, errDiskFull) || outline(sent) != outline(log.events) {
				t.Fatalf("got %v after %q, and the log has %q", err, outline(sent), outline(log.events))
			}
			started, ended := len(all[*coordinator.ScriptStart](log.events)), len(all[*coordinator.ScriptResult](log.events))

			log.room = 0
			resumed := all[*coordinator.ScriptResult](complete(t, playing(t, session, log, turn), "again"))
			wantSettled(t, log.events)
			if interrupted := resumed[0].Status == coordinator.StatusInterrupted; interrupted != (started > ended) {
				t.Errorf("after %d starts and %d results, resumed with %+v", started, ended, resumed[0])
			}
			runs, err := session.Execute(t.Context(), coordinator.Job{Script: fmt.Sprintf(`return (await readFile("/tmp/runs-%d") ?? "").length`, room)})
			must(t, err)
			if runs.Output != fmt.Sprint(started) {
				t.Errorf("%d scripts were recorded, and %q ran", started, runs.Output)
			}
		})
	}
}

func TestLogWithAGapIsRefused(t *testing.T) {
	log := &sliceLog{events: []coordinator.Event{&coordinator.Header{Seq: 1}, &coordinator.Header{Seq: 3}}}
	_, err := coordinator.NewAgent(t.Context(), nil, new(local.Session), coordinator.Options{Log: log})
	wantEach(t, []string{fmt.Sprint(err)}, "damaged: event 3 follows event 1")
}
