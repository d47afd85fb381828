package console

import (
	"flag"
	"io/fs"
	"os"
	"strings"
	"testing"

	"github.com/berth/berth/coordinator/client"
	"github.com/berth/berth/internal/fakemodel"
)

var update = flag.Bool("update", false, "rewrite docs/console.png")

const maxPicture = 200_000 // bytes

// testShowcase has the model fix a real bug. The manual's picture is of this session.
func (w *world) testShowcase(t *testing.T) {
	p, api := w.signIn(t, client.NewTenant{Name: "acme", TenantSettings: client.TenantSettings{
		AllowHosts: []string{"git.acme.test"},
	}})
	for _, earlier := range []string{"Explain how refunds are booked", "Add type hints to the ledger"} {
		session, err := api.CreateSession(t.Context(), client.NewSession{})
		must(t, err)
		w.answer(fakemodel.Script(`await taskComplete("Done.")`))
		must(t, api.Message(t.Context(), session.ID, earlier))
		for event, err := range api.Follow(t.Context(), session.ID, 0) {
			must(t, err)
			if event.Head().Type == "task.finished" {
				break
			}
		}
	}

	id := openSession(p, api)
	files, err := fs.ReadDir(testdata, "testdata/billing")
	must(t, err)
	for _, file := range files {
		must(t, api.PutFile(t.Context(), id, file.Name(), strings.NewReader(script(t, "billing/"+file.Name()))))
	}
	must(t, api.MarkBase(t.Context(), id))

	w.answer(
		fakemodel.Reply{Calls: calls(script(t, "reproduce.js"))}.Turn(),
		fakemodel.Reply{
			Reasoning: "Floor division drops the remainder, so 100 cents in three parts comes to 99.",
			Text:      "`split` throws away the remainder. I'll give the spare cents to the first shares.",
			Calls:     calls(script(t, "fix.js")),
		}.Turn(),
		fakemodel.Reply{
			Text:  "The tests pass. Nothing uses the workaround in `rounding.py` now, so it can go.",
			Calls: calls(`await removeFile("rounding.py");`),
		}.Turn(),
	)
	p.send("Split invoices lose a cent. Find out why, and fix it.")
	p.see(".approval dd", "rounding.py")
	p.see(".output", "FAILED (failures=1)")
	p.see(".output", "OK")
	p.see(".details .plan", "2 of 3")
	p.see(".session-row[aria-current]", "Split invoices")
	p.screen("showcase")
	if *update {
		eval[bool](p, `document.activeElement.blur(), true`)
		picture := p.picture("light")
		if len(picture) > maxPicture {
			t.Fatalf("the picture has %d bytes, want at most %d", len(picture), maxPicture)
		}
		must(t, os.WriteFile("../../docs/console.png", picture, 0o644))
	}
	p.click("button", "Stop")
	p.seeStatus("Cancelled")
	p.seeNo(".approval", "")
}
