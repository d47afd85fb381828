package e2e

import (
	"io"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/creack/pty"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/internal/fakemodel"
)

var cliWork = fakemodel.Reply{
	Reasoning: "A file is needed.",
	Calls:     []fakemodel.Call{fakemodel.Execute(`console.log(await bash("echo $((6*7))-made | tee new.txt"))`)},
}.Turn()

func TestCLIRunPiped(t *testing.T) {
	u := cliNewUser(t, nil)
	u.stdin = "\ufeffline one\r\nline two\r\n"
	server := u.model(cliWork, cliDone)
	p := u.run(0, "run")
	cliContains(t, p.stdout.String(), "All done.", "A new.txt")
	cliContains(t, p.stderr.String(), "A file is needed.", "tee new.txt", "42-made")
	if text := p.stdout.String() + p.stderr.String(); strings.ContainsAny(text, "\x1b\r") {
		t.Errorf("piped output has control codes: %q", text)
	}
	if got := server.Requests()[0].Messages[1].Content; got != "line one\nline two" {
		t.Errorf("the prompt was %q", got)
	}
}

func TestCLIRunOnATerminal(t *testing.T) {
	colour := regexp.MustCompile(`\x1b\[([0-9]+;)*[39][0-8](;[0-9]+)*m`)
	for setting, want := range map[string]bool{"NO_COLOR=": true, "NO_COLOR=1": false} {
		t.Run(setting, func(t *testing.T) {
			u := cliNewUser(t, nil)
			u.env = append(u.env, "TERM=xterm-256color", setting)
			u.model(cliWork, cliDone)
			p := u.command("run", "go")
			p.Stdin, p.Stdout, p.Stderr = nil, nil, nil
			terminal, err := pty.StartWithSize(p.Cmd, &pty.Winsize{Rows: 30, Cols: 100})
			cliMust(t, err)
			defer terminal.Close()
			screen, _ := io.ReadAll(terminal) // a terminal ends with an error
			p.exits(0)
			cliContains(t, string(screen), "42-made", "All done.", "new.txt")
			if colour.Match(screen) != want {
				t.Errorf("want colour %v in %q", want, screen)
			}
		})
	}
}

func TestCLIRunSettings(t *testing.T) {
	const script = `return bash("echo $LIST $PASSED [$OPENAI_API_KEY]; ls")`
	tests := map[string]struct{ env, args []string }{
		"flags on every side, over variables": {
			env:  []string{"BERTH_MODEL=other", "BERTH_ENV=LIST=other"},
			args: []string{"-C", "sub", "run", "--json", "do", "--model", "m1", "it", "--system=Be brief.", "--conversation", "--env", "LIST=a,b"},
		},
		"variables, of which the empty are unset": {
			env: []string{
				"BERTH_DIR=", "BERTH_C=sub", "BERTH_JSON=1", "BERTH_MODEL=m1", "BERTH_SYSTEM=Be brief.", "BERTH_CONVERSATION=true", "BERTH_ENV=LIST=a,b",
				"BERTH_BASE_URL=", "BERTH_IMAGE=", "BERTH_MEMORY=", "BERTH_MAX_TURNS=", "BERTH_GIT_WRITE=", "BERTH_RESUME=", "BERTH_RUNNER=",
			},
			args: []string{"run", "do it"},
		},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			u := cliNewUser(t, map[string]string{"sub/here": ""})
			u.env = append(append(u.env, tt.env...), "OPENAI_API_KEY=test-key", "PASSED=p")
			server := u.model(fakemodel.Script(script), fakemodel.Say("Answer."))
			p := u.run(0, append(tt.args, "--env", "PASSED", "--env", "LIST=a,b")...)
			cliContains(t, cliEvents[*coordinator.ScriptResult](p)[0].Output, "a,b p []\nhere")
			cliContains(t, cliEvents[*coordinator.TaskFinished](p)[0].Summary, "Answer.")
			r := server.Requests()[0]
			cliContains(t, r.Messages[0].Content, "Be brief.")
			if r.Model != "m1" || r.Messages[1].Content != "do it" || r.Header.Get("Authorization") != "Bearer test-key" {
				t.Errorf("asked %s %q with %v", r.Model, r.Messages[1].Content, r.Header)
			}
		})
	}
}

func TestCLIRunFails(t *testing.T) {
	u := cliNewUser(t, nil)
	u.model(cliWork)
	cliContains(t, u.run(1, "run", "go", "--max-turns", "1").stderr.String(), "--max-turns", "--resume "+u.sessions()[0].ID)
}

func TestCLIRunStopsWhenNobodyReads(t *testing.T) {
	u := cliNewUser(t, nil)
	u.model(fakemodel.Stall())
	r, w, err := os.Pipe()
	cliMust(t, err)
	defer w.Close()
	cliMust(t, r.Close())
	p := u.command("run", "--json", "go")
	p.Stdout = w
	cliContains(t, p.start().exits(1).stderr.String(), "broken pipe")
	if info := u.sessions()[0]; info.Status != "cancelled" || cliContainers(t, info.ID) > 0 {
		t.Errorf("want a cancelled session with no container, got %+v", info)
	}
}

func TestCLITwoRunsAtOnce(t *testing.T) {
	u := cliNewUser(t, nil)
	var runs []*cliProcess
	for _, name := range []string{"a", "b"} {
		u.model(fakemodel.Script(`await bash("touch `+name+`; until [ -e a -a -e b ]; do sleep 0.01; done")`), cliDone)
		runs = append(runs, u.command("run", name).start())
	}
	for _, p := range runs {
		p.exits(0)
	}
	if infos := u.sessions(); len(infos) != 2 || infos[0].Status != "completed" || infos[1].Status != "completed" {
		t.Errorf("got the sessions %+v", infos)
	}
}
