package e2e

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/berth/berth/coordinator/catalog"
	"github.com/berth/berth/internal/fakemodel"
	"github.com/berth/berth/internal/testbed"
)

func catalogUser(t *testing.T) *cliUser {
	t.Helper()
	u := cliNewUser(t, map[string]string{
		".claude/commands/review.md": "\ufeff---\r\ndescription: Check: all\r\nargument-hint: [a] [b]\r\nallowed-tools: Bash\r\n---\r\n" +
			"!`touch ran` @notes <$1|$2>\r\n",
		".claude/commands/broken.md": "---\ndescription: [\n---\nx",
		".claude/agents/explore.md":  "---\ntools: Grep, Bash\n---\nLook around.",
		"notes":                      "not for the prompt",
	})
	home := testbed.Workspace(t, map[string]string{".codex/skills/pdf/SKILL.md": "---\ndescription: Fills forms\n---\nUse a pen."})
	u.env = append(u.env, "HOME="+home)
	return u
}

func catalogEntries[E any](p *cliProcess) []E {
	p.t.Helper()
	var entries []E
	for line := range bytes.Lines(p.stdout.Bytes()) {
		var entry E
		cliMust(p.t, json.Unmarshal(line, &entry))
		entries = append(entries, entry)
	}
	return entries
}

func TestCatalogListings(t *testing.T) {
	u := catalogUser(t)
	plugin := testbed.Workspace(t, map[string]string{"commands/a\x1b[2J.md": "x", "commands/ship.md": "Ship it."})
	p := u.run(0, "commands", "--plugin", plugin)
	cliContains(t, p.stdout.String(), "/review [a] [b]", "Check: all", "shadows", "/init", "/pdf", plugin+"/commands/ship.md")
	cliContains(t, p.stderr.String(), "warning: .claude/commands/broken.md: skipped", "can't be a name")
	if bytes.ContainsRune(p.stderr.Bytes(), '\x1b') {
		t.Errorf("a warning has control codes: %q", &p.stderr)
	}

	commands := catalogEntries[catalog.Command](u.run(0, "commands", "--json"))
	if len(commands) != 3 || commands[2].Source != catalog.Project ||
		!slices.Equal(commands[2].Shadows, []catalog.Origin{{Source: catalog.Bundled, Path: "commands/review.md"}}) {
		t.Errorf("the commands are %+v", commands)
	}
	agents := catalogEntries[catalog.Agent](u.run(0, "agents", "--json"))
	if len(agents) != 3 || agents[0].Source != catalog.Project || !slices.Equal(agents[0].Tools, []string{"rg", "search"}) {
		t.Errorf("the agents are %+v", agents)
	}
	cliContains(t, u.run(0, "agents").stdout.String(), "explore", "plan", "task", "shadows")
	u.refused([]string{"agents", "--plugin", plugin + "/missing"}, "/missing", "no such file")
	if sessions := u.sessions(); len(sessions) > 0 {
		t.Errorf("listing left %+v", sessions)
	}
}

func TestCatalogCommandIsOnlyPromptText(t *testing.T) {
	u := catalogUser(t)
	server := u.model(fakemodel.Script(`console.log(await skill("pdf")); await bash("touch ran")`), cliDone)
	u.run(0, "run", "--deny", "bash", `/review "$2 it's" $ARGUMENTS`)
	messages := server.Requests()[1].Messages
	if got, want := messages[1].Content, "!`touch ran` @notes <$2 it's|$ARGUMENTS>"; got != want {
		t.Errorf("the prompt was %q, want %q", got, want)
	}
	cliContains(t, messages[0].Content, "pdf: Fills forms", "explore")
	cliContains(t, messages[len(messages)-1].Content, "Use a pen.")
	if _, err := os.Stat(filepath.Join(u.dir, "ran")); err == nil {
		t.Error("a command ran")
	}
	cliContains(t, u.run(2, "run", "/reveiw").stderr.String(), "no command /reveiw", "/init, /pdf, /review")
}
