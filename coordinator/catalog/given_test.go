package catalog_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth/coordinator/catalog"
	"github.com/berth/berth/internal/testbed"
)

func TestGivenFilesAndAWorkspaceElsewhere(t *testing.T) {
	session := open(t, files{
		".berth/commands/review.md": "The project's.",
		".berth/agents/scout.md":    "---\ntools: Read, Bash\n---\nThe project's.",
	})
	plugin := testbed.Workspace(t, files{"commands/ship.md": "The plugin's.", "skills/pdf/SKILL.md": "A skill."})
	good := []catalog.File{
		{Path: "commands/review.md", Text: "Given."},
		{Path: "commands/Ship.md", Text: "\ufeff---\r\ndescription: Ships\r\n---\r\nShip $1.\r\n"},
		{Path: "agents/scout.md", Text: "---\ntools: Read\n---\nGiven."},
	}
	bad := []catalog.File{
		{Path: "commands/open.md", Text: "---\na: b"}, {Path: "commands/large.md", Text: strings.Repeat("x", 300<<10)},
		{Path: "commands/README.md", Text: "x"}, {Path: "skills/x/SKILL.md", Text: "x"}, {Path: "commands/../x.md", Text: "x"}, {Text: "x"},
	}
	var warnings string
	c, err := catalog.Load(t.Context(), catalog.Config{
		Executor: session, Files: slices.Concat(bad, good), Plugins: []string{plugin},
		Warn: func(text string) { warnings += text + "\n" },
	})
	must(t, err)

	for _, f := range good {
		must(t, f.Check())
	}
	for _, f := range bad {
		if err := f.Check(); err == nil {
			t.Errorf("%q passes", f.Path)
		} else {
			contains(t, warnings, f.Path+": skipped: "+err.Error())
		}
	}
	for command, want := range map[string]string{"/review": "The project's.", "/ship it": "Ship it.", "/pdf": "A skill."} {
		if got, err := c.Expand(command); err != nil || !strings.HasPrefix(got, want) {
			t.Errorf("%s gave %q, %v", command, got, err)
		}
	}
	agents := c.AgentEntries()
	scout := agents[slices.IndexFunc(agents, func(a catalog.Agent) bool { return a.Name == "scout" })]
	if want := []catalog.Origin{{Source: catalog.User, Path: "agents/scout.md"}}; !slices.Equal(scout.Shadows, want) || slices.Contains(scout.Tools, "bash") {
		t.Errorf("the project's agent should be held to the given one: %+v", scout)
	}
}
