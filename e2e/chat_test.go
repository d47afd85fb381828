package e2e

import (
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/berth/berth/internal/fakemodel"
)

func TestChatEditsAndRemembers(t *testing.T) {
	u := cliNewUser(t, map[string]string{".berth/commands/greet.md": "Greet $ARGUMENTS warmly."})
	server := u.model(chatDone("First done."), fakemodel.Status(http.StatusBadRequest, nil, "no luck"), chatDone("Third done."))
	c := chatStart(u)
	c.press("junk" + chatCtrlC)
	c.shows("\n>\n  To leave, press Ctrl-D")
	c.press("/help\r")
	c.shows("/greet", "Alt-Enter")
	c.press("/nothing\r")
	c.shows("Not sent: ", "> /nothing")
	c.press(chatCtrlU + "日語\x1b[D本\x05\x1b[200~ a\rb\x1b[201~")
	c.shows("> 日本語 a\n  b")
	c.press("\r")
	c.shows("First done.")
	c.idle()
	c.press("fail\r")
	c.shows("✗ Failed")
	c.idle()
	c.press("/gr\tAda\r")
	c.shows("Third done.")
	c.idle()
	c.press(chatCtrlD)
	c.ends(0)
	chatHeard(t, server, "日本語 a\nb", "fail", "Greet Ada warmly.")

	c = chatStart(u)
	c.press(chatUp + chatUp)
	c.shows("> fail")
	c.press(chatCtrlU + "/exit\r")
	c.ends(0)
}

func TestChatSteers(t *testing.T) {
	u := cliNewUser(t, nil)
	first, letGo := chatHeld(fakemodel.Script("return 1"))
	server := u.model(first, fakemodel.Stall(), chatDone("Next done."), fakemodel.Stall())
	c := chatStart(u)
	c.press("start\r")
	chatAsked(t, server, 1)
	c.press("one\rtwo\rwrong\r")
	c.shows("Thinking", "queued: one", "queued: two", "queued: wrong", "\n>")
	c.press(chatEsc)
	c.shows("queued: two\n> wrong\n  Withdrawn.")
	letGo()
	c.shows("❯ steering: one", "two", "Thinking", "> wrong")
	chatAsked(t, server, 2)
	chatHeard(t, server, "start", "one\n\ntwo")

	c.press(chatCtrlU + "next\r")
	c.shows("queued: next")
	c.press(chatCtrlC)
	c.shows("■ Cancelled", "❯ next", "Next done.")
	c.idle()
	chatHeard(t, server, "start", "one\n\ntwo", "next")

	c.press("last\r")
	chatAsked(t, server, 4)
	cliMust(t, c.Process.Signal(syscall.SIGTERM))
	c.ends(130)
	c.shows("❯ last", "■ Cancelled")
}

func TestChatApprovals(t *testing.T) {
	u := cliNewUser(t, nil)
	first, letGo := chatHeld(fakemodel.Script(`await bash("touch a.made #\x1b[2K\r"); await bash("touch b.made").catch(() => {}); await bash("touch c.made")`))
	server := u.model(first)
	c := chatStart(u, "--ask", "bash")
	c.press("go\r")
	chatAsked(t, server, 1)
	c.press("y")
	c.shows("> y")
	letGo()
	c.shows("touch a.made #␛[2K␍", chatQuestion)
	c.press("\r")
	c.shows("typed before the question")
	chatFiles(u)
	c.press("y\ry\r")
	c.shows("✓ Allowed bash", "touch b.made", chatQuestion)
	c.press("n\r")
	c.shows("✗ Denied bash", "touch c.made", chatQuestion)
	c.press(chatCtrlC)
	c.shows("■ Cancelled")
	c.idle()
	c.press(chatCtrlD)
	c.ends(0)
	chatFiles(u, "a.made")
}

func TestChatAskerOnOneTask(t *testing.T) {
	const script = `await bash("touch a.made").catch(() => {}); await bash("touch b.made")`
	tests := []struct {
		name, term string
		args       []string
	}{
		{"run", "xterm", []string{"run", "go"}},
		{"json", "xterm", []string{"run", "--json", "go"}},
		{"exec", "xterm", []string{"exec", "script.js"}},
		{"dumb terminal", "dumb", []string{"run", "go"}},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			u := cliNewUser(t, map[string]string{"script.js": script})
			u.model(fakemodel.Script(script), cliDone)
			c := chatOpen(u, tt.term, "y\ry\r", append(tt.args, "--ask", "bash")...)
			c.shows("1: touch a.made", chatQuestion)
			c.press("n\r")
			c.shows("✗ Denied bash", "1: touch b.made", chatQuestion)
			c.press("Yes\r")
			c.ends(0)
			chatFiles(u, "b.made")
		})
	}
}

func TestChatAskerIsInterrupted(t *testing.T) {
	u := cliNewUser(t, nil)
	u.model(fakemodel.Script(`await bash("touch a.made")`))
	c := chatOpen(u, "xterm", "", "run", "--ask", "bash", "go")
	c.shows(chatQuestion)
	c.press(chatCtrlC)
	c.ends(130)
	chatFiles(u)
}

func TestChatOnADumbTerminal(t *testing.T) {
	u := cliNewUser(t, nil)
	server := u.model(fakemodel.Stall(), cliDone)
	c := chatOpen(u, "dumb", "first\r", "run")
	chatAsked(t, server, 1)
	c.press(chatCtrlC)
	c.shows("■ Cancelled")
	c.press("second\r")
	c.shows("All done.")
	c.press(chatCtrlD)
	c.ends(0)
	chatHeard(t, server, "first", "second")
	if strings.Contains(c.raw.String(), "\x1b") {
		t.Errorf("it got escape sequences: %q", c.raw.String())
	}
}

func TestChatWithSubagents(t *testing.T) {
	u := cliNewUser(t, nil)
	worker, letGo := chatHeld(fakemodel.Script(`await taskComplete("Part done.")`))
	server := fakemodel.StartFunc(func(r fakemodel.Request) fakemodel.Turn {
		if r.Messages[1].Content != "split it" {
			return worker
		}
		return fakemodel.Script(`await Promise.all([..."12345678"].map(n => delegate("part " + n))); await taskComplete("Joined.")`)
	})
	t.Cleanup(server.Close)
	u.env = append(u.env, "OPENAI_BASE_URL="+server.URL())
	c := chatStart(u)
	c.press("split it\rdraft")
	c.shows(append(slices.Repeat([]string{"s · part "}, 8), "\n> draft")...)
	letGo()
	c.shows(append(slices.Repeat([]string{"] ✓ Completed"}, 8), "Joined.", "8 subagents · 900 tokens in", "\n> draft")...)
	c.press(chatCtrlU + chatCtrlD)
	c.ends(0)
	if strings.Contains(c.text(), "Thinking") {
		t.Error("a status row was left behind")
	}
}
