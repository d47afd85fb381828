package lifecycle

import (
	"context"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/client"
	"github.com/berth/berth/internal/expect"
	"github.com/berth/berth/internal/fakemodel"
	"github.com/berth/berth/internal/testbed"
)

// gated counts its runs in the file named by its session, and waits for open.
const gated = `await bash("echo run >> runs-ID; until [ -e open ]; do sleep 0.02; done"); console.log("real result");`

var must = expect.NoError

// startModel starts a model that runs each message as a script, and completes with
// that script's output, or with whatever Berth tells it.
func startModel(t *testing.T) (url string) {
	t.Helper()
	model := fakemodel.StartFunc(func(r fakemodel.Request) fakemodel.Turn {
		last := r.Messages[len(r.Messages)-1]
		if last.Role == "user" && !strings.HasPrefix(last.Content, "[") {
			return fakemodel.Script(last.Content)
		}
		return fakemodel.Script("taskComplete(" + strconv.Quote(last.Content) + ")")
	})
	t.Cleanup(model.Close)
	return model.URL()
}

func serve(t *testing.T, flags ...string) *testbed.Server {
	t.Helper()
	return testbed.Serve(t, testbed.ServeOptions{Flags: append(flags, "--base-url", startModel(t), "--pool", "1")})
}

// A session is one under test.
type session struct {
	*testing.T
	data   string // the folder that the nodes keep their files under
	client *client.Client
	id     string
	seen   uint64
}

func newSession(t *testing.T, data string, c *client.Client) *session {
	t.Helper()
	created, err := c.CreateSession(t.Context(), client.NewSession{})
	must(t, err)
	return &session{T: t, data: data, client: c, id: created.ID}
}

func (s *session) own(script string) string { return strings.ReplaceAll(script, "ID", s.id) }

func (s *session) say(script string) {
	s.Helper()
	must(s.T, s.client.Message(s.Context(), s.id, s.own(script)))
}

func (s *session) exec(script string) string {
	s.Helper()
	result, err := s.client.Execute(s.Context(), s.id, client.Script{Script: s.own(script)})
	must(s.T, err)
	if result.Status != coordinator.StatusOK {
		s.Fatalf("the script ended %s: %s", result.Status, result.Output)
	}
	return strings.TrimSpace(result.Output)
}

func (s *session) state() client.State {
	s.Helper()
	described, err := s.client.Session(s.Context(), s.id)
	must(s.T, err)
	return described.State
}

// workspace finds the host's folder of a session that has begun a gated script.
func (s *session) workspace() (dir string) {
	_ = filepath.WalkDir(s.data, func(path string, _ fs.DirEntry, _ error) error {
		if filepath.Base(path) == "runs-"+s.id {
			dir = filepath.Dir(path)
		}
		return nil
	})
	return dir
}

func (s *session) awaitGate() {
	s.Helper()
	testbed.Eventually(s, "the script runs", func() bool { return s.workspace() != "" })
}

// openGate lets a gated script end, whether or not the server is up.
func (s *session) openGate() {
	s.Helper()
	must(s.T, os.WriteFile(filepath.Join(s.workspace(), "open"), nil, 0o644))
}

func (s *session) wantOneRun() {
	s.Helper()
	file, err := s.client.File(s.Context(), s.id, "runs-"+s.id)
	must(s.T, err)
	defer file.Close()
	if runs, err := io.ReadAll(file); string(runs) != "run\n" {
		s.Errorf("the script's runs are %q (%v), want one", runs, err)
	}
}

// finish returns the stored events up to the next task's end, and checks their numbers.
func (s *session) finish() (events []coordinator.Event, end *coordinator.TaskFinished) {
	s.Helper()
	ctx, cancel := context.WithTimeout(s.Context(), 2*time.Minute)
	defer cancel()
	for event, err := range s.client.Follow(ctx, s.id, s.seen) {
		must(s.T, err)
		seq := event.Head().Seq
		if seq == 0 {
			continue
		}
		s.seen++
		if seq != s.seen {
			s.Fatalf("event %d came in place of %d", seq, s.seen)
		}
		events = append(events, event)
		if end, ok := event.(*coordinator.TaskFinished); ok {
			return events, end
		}
	}
	s.Fatal("the stream ended before the task")
	return nil, nil
}

func (s *session) wantSummary(want string) []coordinator.Event {
	s.Helper()
	events, end := s.finish()
	if end.Status != coordinator.TaskCompleted || !strings.Contains(end.Summary, want) {
		s.Errorf("the task ended as %+v, want it completed with %q", end, want)
	}
	if starts := only[*coordinator.TaskStart](events); len(starts) != 1 {
		s.Errorf("the task started %d times", len(starts))
	}
	return events
}

func only[E coordinator.Event](events []coordinator.Event) (found []E) {
	for _, event := range events {
		if e, ok := event.(E); ok {
			found = append(found, e)
		}
	}
	return found
}
