package coordinator

import (
	"context"
	_ "embed"
	"fmt"
	"path"
	"strings"

	"github.com/berth/berth/coordinator/internal/prompt"
	"github.com/berth/berth/internal/helper"
	"github.com/berth/berth/internal/plain"
	"github.com/berth/berth/internal/size"
)

var (
	//go:embed scripts/survey.js
	surveyScript string
	//go:embed scripts/survey.sh
	probeScript string
)

const (
	maxInstructions     = 64 * size.KiB  // in one file
	maxAllInstructions  = 192 * size.KiB // of which the workspace's own come first
	maxInstructionFiles = 128
	maxPath             = 500
)

// Instructions are the text of an AGENTS.md that lies outside the workspace.
type Instructions struct {
	// Name tells the model whose they are, as in "The user's own AGENTS.md".
	Name string
	Text string
}

// A survey is the report of scripts/survey.js.
type survey struct {
	Probed string
	Files  []struct {
		Path, Problem string
		Text          *string // nil if there is no room for it
	}
}

// survey finds out what the system prompt says about the sandbox and the
// repository. The error is the executor's.
func (t *task) survey(ctx context.Context) error {
	// Asking runs programs that obey the repository, which a limit on bash must cover.
	var ask string
	if t.policy.Allows(helper.Bash.Name) && !t.policy.Asks(helper.Bash.Name) {
		ask = "versions"
		if t.state().git == "" {
			ask += " git"
		}
	}
	found, problem, err := query[survey](ctx, t, surveyScript, map[string]string{"probe": probeScript, "ask": ask})
	if err != nil {
		return err
	}
	t.warn(ctx, "The sandbox and its AGENTS.md were not looked at", problem)

	t.environment = prompt.ParseEnvironment(found.Probed)
	if state := t.environment.Git(); state != "" {
		t.record(&GitState{Text: state})
	}
	t.git = t.state().git
	t.instructions = t.collectInstructions(ctx, found)
	return nil
}

// collectInstructions returns those from outside and then the workspace's, within their bounds.
func (t *task) collectInstructions(ctx context.Context, found survey) []prompt.Instructions {
	budget := int(maxAllInstructions)
	fit := func(name, text string) string {
		limit := min(maxInstructions, budget)
		if len(text) > limit {
			t.warn(ctx, name+" was not read in full", fmt.Sprintf("only its first %s are in the prompt", size.Format(int64(limit))))
			text = plain.Head(text, limit) + "\n" + fmt.Sprintf(prompt.InstructionsCut, name)
		}
		budget = max(budget-len(text), 0)
		return text
	}

	var inside, outside []prompt.Instructions
	for _, file := range found.Files[:min(len(found.Files), maxInstructionFiles)] {
		name := plain.Line(plain.Head(file.Path, maxPath))
		entry := prompt.Instructions{Heading: "The repository's " + name}
		if folder := path.Dir(name); folder != "." && folder != ".claude" {
			entry.Folder = folder
		}
		switch {
		case file.Problem != "":
			t.warn(ctx, name+" was not read", plain.Head(file.Problem, maxPath))
		case file.Text == nil:
			inside = append(inside, entry)
		case strings.TrimSpace(*file.Text) != "":
			entry.Text = fit(name, *file.Text)
			inside = append(inside, entry)
		}
	}
	for _, given := range t.opts.Instructions {
		outside = append(outside, prompt.Instructions{Heading: given.Name, Text: fit(given.Name, given.Text)})
	}
	return append(outside, inside...)
}
