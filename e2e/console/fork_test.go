package console

import (
	"testing"

	"github.com/berth/berth/coordinator/client"
	"github.com/berth/berth/internal/fakemodel"
)

func (w *world) testFork(t *testing.T) {
	p, api := w.signIn(t, client.NewTenant{Name: "forker", TenantSettings: client.TenantSettings{MaxSessions: 2}})
	p.tolerate("status of 429")
	parent := openSession(p, api)
	p.send("Plant a seed")
	p.seeStatus("Running")
	p.seeNo("button", "Fork")
	p.seeNo("button", "Hibernate")
	w.answer(fakemodel.Script(`await writeFile({path: "seed", content: "planted"}); await taskComplete("It is in.")`))
	p.seeStatus("Completed")

	p.click("button", "Hibernate")
	p.seeStatus("Hibernated")
	p.see(".sidebar", "Hibernated")
	p.seeNo("button", "Hibernate")

	p.click("button", "Fork")
	p.see(".origin a", parent)
	p.see(".feed", "It is in.")
	p.send("Look at it")
	w.answer(fakemodel.Script(`await taskComplete("Found it " + await readFile("seed"))`))
	p.see(".feed", "Found it planted")
	p.seeStatus("Completed")
	p.screen("fork")

	p.click("button", "Fork")
	p.see(".toast", "max_sessions")
	p.click(".origin a", parent)
	p.seeStatus("Hibernated")
	p.seeNo(".origin a", "")
	p.seeNo(".feed", "Found it planted")

	// A lone server never loses its node, so the page's code is given the event.
	const lost = `import("./assets/session/notes.js").then(notes => notes.noteOn({type: "workspace.lost", text: %s}).text)`
	if note := eval[string](p, js(lost, "[It was lost.\n\n- f()]")); note != "It was lost.\n\n- f()" {
		t.Errorf("a lost workspace reads %q", note)
	}
}
