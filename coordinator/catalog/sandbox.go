package catalog

import (
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/berth/berth/coordinator"
)

// maxReport leaves room for the paths, and for JSON's escapes.
const maxReport = 4 * maxTotal

//go:embed scripts/search.js
var searchScript string

// A searchRequest is the input of searchScript.
type searchRequest struct {
	Starts    []place  `json:"starts"`
	Layouts   []layout `json:"layouts"` // by root
	MaxFile   int      `json:"maxFile"`
	MaxTotal  int      `json:"maxTotal"`
	MaxVisits int      `json:"maxVisits"`
	TooLarge  string   `json:"tooLarge"`
	TooMany   string   `json:"tooMany"`
}

// searchSandbox reads what lies at the starts. Of what can go wrong, only the
// lack of a sandbox and a cancel are errors.
func (l *loader) searchSandbox(ctx context.Context, roots []root, starts []place) ([]finding, error) {
	request := searchRequest{
		Starts: starts, MaxFile: maxFile, MaxTotal: maxTotal, MaxVisits: maxVisits,
		TooLarge: errTooLarge.Error(), TooMany: errTooMany.Error(),
	}
	for _, r := range roots {
		request.Layouts = append(request.Layouts, r.layout)
	}
	encoded, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	var reported json.RawMessage
	result, err := l.Executor.Execute(ctx, coordinator.Job{
		Script:  searchScript,
		Text:    map[string]string{"request": string(encoded)},
		Helpers: []string{"report"},
		Call: func(_ context.Context, call coordinator.Call) {
			reported = call.Args
			call.Reply(nil, nil)
		},
	})
	if err := cmp.Or(err, ctx.Err()); err != nil {
		return nil, fmt.Errorf("read the project's commands, agents and skills: %w", err)
	}
	var args [1][]finding
	usable := result.Status == coordinator.StatusOK && len(reported) <= maxReport && json.Unmarshal(reported, &args) == nil
	if !usable || len(args[0]) > maxVisits+1 {
		headline, _, _ := strings.Cut(result.Output, "\n")
		l.warn("the project's commands, agents and skills", "skipped: %s", cmp.Or(headline, "the sandbox gave no usable answer"))
		return nil, nil
	}

	// The sandbox can't pass a file off as one that the host read.
	found := slices.DeleteFunc(args[0], func(f finding) bool {
		return f.Path == "" || !slices.ContainsFunc(starts, func(start place) bool {
			return f.Root == start.Root && (start.Rel == "" || strings.HasPrefix(f.Rel+"/", start.Rel+"/"))
		})
	})
	for i, f := range found {
		if len(f.Text) > maxFile {
			found[i] = finding{place: f.place, Problem: errTooLarge.Error()}
		}
	}
	return found, nil
}
