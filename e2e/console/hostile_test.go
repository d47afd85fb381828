package console

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"unicode"

	"pgregory.net/rapid"

	"github.com/berth/berth/coordinator/client"
	"github.com/berth/berth/internal/fakemodel"
	"github.com/berth/berth/internal/proptest"
)

// testHostileText puts markup and hidden characters wherever a user, a model or
// a repository can.
func (w *world) testHostileText(t *testing.T) {
	bystander := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		t.Errorf("text made the browser ask for %s", r.URL)
	}))
	defer bystander.Close()
	const (
		tag     = `<img id=x src=x onerror=console.error(1)>`
		hidden  = "safe\u202etxt.sh\u200b\x1b[2K"
		spelled = "safe‹U+202E›txt.sh‹U+200B›‹ESC›[2K"
	)
	markup := tag + `<script>console.error(2)</script><iframe src="` + bystander.URL + `"></iframe>` +
		`![picture](` + bystander.URL + `/picture) [link](javascript:console.error(3))`
	arguments, err := json.Marshal(client.Script{
		Script: "// " + markup + "\n" + script(t, "hostile.js"),
		Text:   map[string]string{"markup": markup, "tag": tag, "hidden": hidden, tag: markup},
	})
	must(t, err)

	p, api := w.signIn(t, client.NewTenant{Name: "hostile"})
	openSession(p, api)
	p.screen("empty")
	inert := func() {
		t.Helper()
		if n := p.count("#x, body script, iframe, main a, main img, svg:not(.icon)"); n > 0 {
			t.Errorf("text became %d elements", n)
		}
	}
	w.answer(fakemodel.Reply{Reasoning: markup, Text: markup, Calls: []fakemodel.Call{{Name: "execute", Arguments: string(arguments)}}}.Turn())
	p.send(markup)
	p.see(".approval dd", tag+spelled)
	p.see(".approval .unseen", "‹U+202E›")
	p.screen("hostile")
	inert()
	p.click(".approval button", "Deny")
	w.answer(fakemodel.Say(markup), fakemodel.Refuse(http.StatusBadRequest, "invalid", markup))
	p.seeStatus("Failed")

	p.until(`(document.querySelectorAll(".feed details").forEach(e => e.open = true), true)`)
	for _, place := range []string{
		".session-row", "h1", ".user-message", ".reasoning .body", ".agent-message", ".source", ".attachment summary", ".attachment pre",
		".output", ".todos", ".subagent summary", ".subagent .markdown", ".verdict dd", ".changed-files", ".ending",
	} {
		p.see(place, tag)
	}
	if title := eval[string](p, "document.title"); !strings.HasPrefix(title, tag) {
		t.Errorf("the title is %q", title)
	}
	inert()

	p.click(".tab", "Changes")
	p.see(".file .path", tag+` é"‹LF›`+spelled)
	p.see(".row.added", markup)
	p.see(".row.added", spelled+"‹CR›")
	p.see(".row.added", "diff --git a/forged b/forged")
	p.see(".file summary", "with space.binBinary")
	p.see(".diff-summary", "2 files changed+3−0")
	p.screen("hostile-changes")
	inert()

	// The policy is a second line of defence, and is in force.
	p.tolerate("TrustedHTML")
	if !eval[bool](p, `(() => { try { document.body.innerHTML = "<b>" } catch { return true } return false })()`) {
		t.Error("the page may turn a string into markup")
	}
}

// testAnyText gives the page's renderers text that is made of what they look for.
func (w *world) testAnyText(t *testing.T) {
	p := openTab(w.browser, t, w.server.URL)
	piece := rapid.OneOf(
		rapid.SampledFrom([]string{"\n", "\r", " ", "`", "```", "**", "# ", "- ", "1. ", "|", `"`, "'", `\`, "//", "/*", "*/", "const", "f(", "\u202e", "\u2028"}),
		rapid.StringN(1, 3, -1),
	)
	letters := func(text string) string {
		return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return !unicode.IsLower(r) }), "")
	}
	render := script(t, "render.js")
	proptest.Check(t, func(rt *rapid.T) {
		text := strings.Join(rapid.SliceOf(piece).Draw(rt, "pieces"), "")
		got := eval[struct{ Exact, Script, Message, Approval string }](p, "("+render+")"+js("(%s)", text))
		if strings.ContainsFunc(got.Exact, func(r rune) bool { return unicode.In(r, unicode.Cc, unicode.Cf) && r != '\n' && r != '\t' }) {
			rt.Errorf("%q hides a character", got.Exact)
		}
		if got.Script != got.Exact {
			rt.Errorf("with colours, %q reads %q", got.Exact, got.Script)
		}
		if letters(got.Message) != letters(text) {
			rt.Errorf("as a message, %q reads %q", text, got.Message)
		}
		if !strings.Contains(got.Approval, "first") || !strings.Contains(got.Approval, "second") {
			rt.Errorf("of a key that is there twice, an approval shows %q", got.Approval)
		}
	})
}
