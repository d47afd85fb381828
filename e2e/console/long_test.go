package console

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"testing"

	"github.com/berth/berth/coordinator/client"
)

// testLongSession checks that the page holds a bounded part of a long story and
// of a huge diff, and that none of either is out of reach or is lost by a restart.
func (w *world) testLongSession(t *testing.T) {
	const scripts, mostDrawn = 200, 180
	p, api := w.signIn(t, client.NewTenant{Name: "long"})
	id := openSession(p, api)
	execute := func(script string) {
		t.Helper()
		_, err := api.Execute(t.Context(), id, client.Script{Script: script})
		must(t, err)
	}
	var want []string
	step := func() {
		t.Helper()
		want = append(want, strconv.Itoa(len(want)))
		execute(fmt.Sprintf("return %d", len(want)-1))
	}

	for range scripts {
		step()
	}
	p.see(".output", want[scripts-1])
	if n := p.count(".script"); n > mostDrawn {
		t.Errorf("%d of %d scripts are drawn, want at most %d", n, scripts, mostDrawn)
	}

	p.tolerate("net::ERR_")
	w.server.Kill()
	p.seeStatus("Reconnecting")
	p.screen("offline")
	w.server.Restart(t)
	step()
	p.see(".output", want[scripts])
	p.seeStatus("Idle")
	for eval[bool](p, "Boolean("+find(".earlier", "")+")") {
		p.click(".earlier", "")
	}
	if got := eval[[]string](p, `[...document.querySelectorAll(".output")].map(e => e.textContent)`); !slices.Equal(got, want) {
		t.Errorf("the outputs are %v, want each of 0 to %d once", got, scripts)
	}

	// What arrives doesn't move a reader who has scrolled away.
	const position = `document.querySelector(".scroller").scrollTop`
	before := eval[float64](p, position)
	execute(script(t, "huge.js"))
	p.see(".script footer", "only the start and the end")
	if after := eval[float64](p, position); after != before {
		t.Errorf("new output scrolled the page from %v to %v", before, after)
	}
	p.click("button", "Latest")
	p.screen("long")
	if output := p.download("Download all of it"); !bytes.Contains(output, []byte("\n10000\n")) {
		t.Errorf("the saved output, of %d bytes, lacks its middle", len(output))
	}

	p.click(".tab", "Changes")
	p.see(".diff-summary", "151 files changed+200,150")
	if files, rows := p.count(".file"), p.count(".row"); files > 100 || rows > 1600 {
		t.Errorf("%d files and %d lines of the diff are drawn at once", files, rows)
	}
	p.click(".file button", "Show more")
	p.see(".row.added", "799799")
	p.click("button", "51 files left")
	p.see(".file .path", "small/150")
}
