package lifecycle

import (
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/client"
	"github.com/berth/berth/internal/testbed"
)

func TestKilledServerFinishesWhatItBegan(t *testing.T) {
	t.Parallel()
	server := serve(t)
	c, _ := server.Tenant(t, client.NewTenant{Name: "acme"})
	running, finished, completing := newSession(t, server.DataDir, c), newSession(t, server.DataDir, c), newSession(t, server.DataDir, c)
	steered, cancelled, scripted := newSession(t, server.DataDir, c), newSession(t, server.DataDir, c), newSession(t, server.DataDir, c)

	for _, s := range []*session{running, finished, steered, cancelled} {
		s.say(gated)
	}
	completing.say(`await taskComplete("said before the crash");` + gated)
	var across sync.WaitGroup
	defer across.Wait()
	across.Go(func() { // this stream is cut, and resumes
		results := only[*coordinator.ScriptResult](running.wantSummary("real result"))
		if len(results) != 2 || results[0].Status != coordinator.StatusOK {
			t.Errorf("the results are %+v", results)
		}
	})
	across.Go(func() { // this request is cut, and repeated
		result, err := c.Execute(t.Context(), scripted.id, client.Script{Script: scripted.own(gated)})
		if err != nil || result.Output != "real result\n" {
			t.Errorf("execute gave %+v, %v", result, err)
		}
	})
	all := []*session{running, finished, completing, steered, cancelled, scripted}
	for _, s := range all {
		s.awaitGate()
	}
	steered.say(`taskComplete("steered")`)

	server.Kill()
	finished.openGate()
	server.Restart(t)
	must(t, c.Cancel(t.Context(), cancelled.id))
	for _, s := range []*session{running, completing, steered, scripted} {
		s.openGate()
	}

	finished.wantSummary("real result")
	completing.wantSummary("said before the crash")
	if said := only[*coordinator.UserMessage](steered.wantSummary("steered")); len(said) != 2 {
		t.Errorf("the steered task has %d messages, want 2", len(said))
	}
	if _, end := cancelled.finish(); end.Status != coordinator.TaskCancelled {
		t.Errorf("the cancelled task ended as %+v", end)
	}
	across.Wait()
	for _, s := range all {
		s.wantOneRun()
		if state := s.state(); state != client.StateIdle {
			t.Errorf("a session is %s after its task", state)
		}
	}
}

func TestSIGTERMDrains(t *testing.T) {
	t.Parallel()
	server := serve(t)
	c, key := server.Tenant(t, client.NewTenant{Name: "acme"})
	impatient, err := client.New(server.URL, key, client.WithRetry(0))
	must(t, err)
	s := newSession(t, server.DataDir, c)
	s.say(gated)
	s.awaitGate()

	exited := make(chan int)
	go func() { exited <- server.Terminate() }()
	testbed.Eventually(t, "the server is not ready", func() bool { return impatient.Ready(t.Context()) != nil })
	testbed.Eventually(t, "the drain has begun", func() bool { // readiness fails before that
		_, err = impatient.CreateSession(t.Context(), client.NewSession{})
		return err != nil
	})
	if client.Status(err) != http.StatusServiceUnavailable {
		t.Errorf("a draining server answered new work with %v", err)
	}
	s.openGate()
	if code := <-exited; code != 0 || !strings.Contains(server.Log(), `"status":"completed"`) {
		t.Errorf("the server exited with %d, or before its task completed", code)
	}
	testbed.Eventually(t, "no container is left", func() bool { return len(server.Containers(t)) == 0 })

	// A task that outlasts the drain is left for the next start.
	server.Options.Flags = append(server.Options.Flags, "--drain-timeout", "50ms")
	server.Restart(t)
	s.wantSummary("real result")
	slow := newSession(t, server.DataDir, c)
	slow.say(gated)
	slow.awaitGate()
	if code := server.Terminate(); code != 0 {
		t.Errorf("the server exited with %d", code)
	}
	server.Restart(t)
	slow.openGate()
	slow.wantSummary("real result")
	slow.wantOneRun()
}
