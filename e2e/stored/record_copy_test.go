package stored

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth/berth/internal/expect"
	"github.com/berth/berth/internal/fakemodel"
	"github.com/berth/berth/internal/treetest"
)

// recordCopy stores a --copy session in dir, and packs it as f. Its history is
// compacted, since the model refuses one turn as too long.
func recordCopy(t *testing.T, f fixture, dir string) copyRecord {
	t.Helper()
	r := copyRecord{Original: "hello\n", Applied: "hello, world\n"}
	must(t, treetest.Tree{"workspace/greeting.txt": r.Original, "workspace/draft.txt": "hi\n", "workspace/.gitignore": "*.log\n"}.Write(dir))
	model := fakemodel.Start(
		fakemodel.Script(script(t, "copy_work")),
		fakemodel.Script(`return "too recent to sum up"`),
		fakemodel.Refuse(http.StatusBadRequest, "context_length_exceeded", "the stand-in's window is full"),
		fakemodel.Say(notes+" the greeting is reworded."),
		fakemodel.Script(`return "after the summary"`),
		complete("Reworded."),
	)
	defer model.Close()

	u := user{t, dir}
	events := u.run(0, model, "--copy", "Reword the greeting.")
	r.Session = sessionOf(t, events)
	r.Events, r.History, r.Listing = storedOnly(t, events), lastHistory(model), u.listing()
	expect.Contains(t, string(r.Events), `"compaction"`)
	expect.Contains(t, string(r.Listing), `"copy":true`)
	sent := string(encode(t, r.History))
	expect.Contains(t, sent, notes, "too recent to sum up", "after the summary")
	if strings.Contains(sent, "addTodo") {
		t.Fatalf("the summary replaced nothing: %s", sent)
	}
	diff, err := os.ReadFile(filepath.Join(dir, "data", "sessions", r.Session, "changes.patch"))
	must(t, err)
	r.Diff = string(diff)
	expect.Contains(t, r.Diff, "-hello\n+hello, world\n", "new file mode 100755", "deleted file")
	f.pack(t, dir)

	r.Probe.Script = script(t, "copy_probe")
	_, r.Probe.Result = u.resume(r.Session, r.Probe.Script)
	expect.Contains(t, string(r.Probe.Result), "hello, world", "left out of the diff", "Offer the changes")
	return r
}
