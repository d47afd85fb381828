package catalog

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/internal/probe"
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
	job := coordinator.Job{Script: searchScript, Text: map[string]string{"request": string(encoded)}}
	found, err := probe.Run[[]finding](ctx, l.Executor, job, maxReport)
	if len(found) > maxVisits+1 {
		err = probe.ErrUnusable
	}
	if failure, ok := errors.AsType[probe.ScriptError](err); ok {
		headline, _, _ := strings.Cut(string(failure), "\n")
		l.warn("the project's commands, agents and skills", "skipped: %s", headline)
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("read the project's commands, agents and skills: %w", err)
	}

	// The sandbox can't pass a file off as one that the host read.
	found = slices.DeleteFunc(found, func(f finding) bool {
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
