package stored

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/internal/expect"
	"github.com/berth/berth/internal/fakemodel"
	"github.com/berth/berth/internal/treetest"
)

// recordLocal stores a session in dir, and packs it as f. Its first task
// completes, and its second fails, which leaves an action pending. The events
// and the history are taken as they happen, not read back.
func recordLocal(t *testing.T, f fixture, dir string) (r localRecord) {
	t.Helper()
	must(t, treetest.Tree{"workspace/greeting.txt": "hello\n"}.Write(dir))
	model := fakemodel.Start(
		fakemodel.Reply{
			Reasoning: "A plan comes first.", Text: "I'll plan, and ask for a review: naïve, 日本語, <b>.",
			Calls: []fakemodel.Call{fakemodel.Execute(script(t, "local_work"))},
		}.Turn(),
		// The subagent's events are so long that each is stored in parts.
		fakemodel.Script(`await taskComplete("It reads well.") // `+strings.Repeat("~", 600<<10)),
		fakemodel.Script(`throw new Error("a script that fails")`),
		complete("Planned."),
		fakemodel.Script(`await removeFile("plan.txt")`),
		fakemodel.Script(script(t, "local_preview")),
		fakemodel.Refuse(http.StatusBadRequest, "invalid_request_error", "the stand-in stops here"),
	)
	defer model.Close()

	u := user{t, dir}
	events := u.run(0, model, "Plan a better greeting.")
	r.Session = sessionOf(t, events)
	events = append(events, u.run(1, model, "--resume", r.Session, "--ask", "removeFile", "Now propose it.")...)
	r.Events = storedOnly(t, events)
	expect.Contains(t, string(r.Events), `"todos.changed"`, `"action.pending"`, `"subagent.complete"`, `"artifact":"/artifacts/`,
		`"approval.requested"`, "nobody is there to approve it")
	r.History, r.Listing = lastHistory(model), u.listing()
	f.pack(t, dir)

	r.Probe.Script = script(t, "local_probe")
	_, r.Probe.Result = u.resume(r.Session, r.Probe.Script)
	expect.Contains(t, string(r.Probe.Result), "Reword it", "hello, world", "the end of a long output", "kept at home")
	return r
}

// sessionOf returns the id in the first of a task's events.
func sessionOf(t *testing.T, events []json.RawMessage) string {
	t.Helper()
	var start coordinator.TaskStart
	must(t, json.Unmarshal(events[0], &start))
	return start.Session
}

// storedOnly leaves out the events that were live only.
func storedOnly(t *testing.T, events []json.RawMessage) json.RawMessage {
	t.Helper()
	return encode(t, slices.DeleteFunc(events, func(event json.RawMessage) bool {
		var head struct{ Seq uint64 }
		must(t, json.Unmarshal(event, &head))
		return head.Seq == 0
	}))
}

// lastHistory returns the history of the model's last request, up to its last
// result. What follows is a reminder, whose words a release may change.
func lastHistory(model *fakemodel.Server) []message {
	requests := model.Requests()
	messages := history(requests[len(requests)-1])
	for messages[len(messages)-1].Role != "tool" {
		messages = messages[:len(messages)-1]
	}
	return messages
}
