package stored

import (
	"bytes"
	"encoding/json"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/internal/expect"
	"github.com/berth/berth/internal/fakemodel"
	"github.com/berth/berth/internal/testbed"
)

// A localRecord is local.json. Its tar has the folders data and workspace.
type localRecord struct {
	Session string          `json:"session"`
	Listing json.RawMessage `json:"listing"`
	Events  json.RawMessage `json:"events"`
	History []message       `json:"history"`
	Probe   probe           `json:"probe"`
}

func TestLocalSessionOpens(t *testing.T) {
	t.Parallel()
	eachFormat(t, "local", checkLocal)
}

func checkLocal(t *testing.T, dir string, want localRecord) { //nolint:thelper // it is the test
	u := user{t, dir}
	expect.Contains(t, string(u.command(0, "sessions")), want.Session)
	whole(t, "sessions", want.Listing, u.listing())
	before := u.events(want.Session)
	whole(t, "events", want.Events, encode(t, before))

	model, result := u.resume(want.Session, want.Probe.Script)
	remembers(t, model, want.History)
	whole(t, "probe", want.Probe.Result, result)

	after := u.events(want.Session)
	if len(after) <= len(before) {
		t.Fatalf("the log had %d events before the new task, and has %d", len(before), len(after))
	}
	whole(t, "events after a new task", want.Events, encode(t, after[:len(before)]))
}

// A user runs the command line on the folders data and workspace in dir.
type user struct {
	t   *testing.T
	dir string
}

// command returns the output of a command that must exit with status.
func (u user) command(status int, args ...string) []byte {
	u.t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(u.t.Context(), testbed.Coordinator(u.t), args...)
	cmd.Env, cmd.Stderr = append(testbed.Environ(), "BERTH_DATA_DIR="+filepath.Join(u.dir, "data")), &stderr
	out, err := cmd.Output()
	if cmd.ProcessState.ExitCode() != status {
		u.t.Fatalf("%q ended with %v, want status %d:\n%s\n%s", args, err, status, abridge(out), &stderr)
	}
	return out
}

// run returns the events of a task.
func (u user) run(status int, model *fakemodel.Server, args ...string) []json.RawMessage {
	u.t.Helper()
	flags := []string{"run", "--json", "-C", filepath.Join(u.dir, "workspace"), "--base-url", model.URL(), "--model", modelName}
	return lines(u.command(status, slices.Concat(flags, args)...))
}

func (u user) listing() json.RawMessage {
	u.t.Helper()
	return encode(u.t, lines(u.command(0, "sessions", "--json")))
}

func (u user) events(session string) []json.RawMessage {
	u.t.Helper()
	return lines(u.command(0, "sessions", "show", "--json", session))
}

// resume gives a session a task in which the model runs script, and returns its output.
func (u user) resume(session, script string) (*fakemodel.Server, json.RawMessage) {
	u.t.Helper()
	model := fakemodel.Start(fakemodel.Script(script), complete("Looked."))
	u.t.Cleanup(model.Close)
	for _, line := range u.run(0, model, "--resume", session, "Look around.") {
		event, err := coordinator.UnmarshalEvent(line)
		must(u.t, err)
		if result, ok := event.(*coordinator.ScriptResult); ok {
			return model, output(u.t, result)
		}
	}
	u.t.Fatal("the task ran no script")
	return nil, nil
}

func lines(out []byte) (values []json.RawMessage) {
	for line := range bytes.Lines(out) {
		values = append(values, line)
	}
	return values
}
