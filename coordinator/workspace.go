package coordinator

import (
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"strings"

	"github.com/berth/berth/internal/size"
)

// The coordinator never touches the workspace. It looks at it with these
// scripts, which go the same way as the model's.
var (
	//go:embed scripts/mark.js
	markScript string
	//go:embed scripts/changes.js
	changesScript string
	//go:embed scripts/apply.js
	applyScript string
)

const maxReport = size.MiB

// inspectWorkspace surveys the sandbox, and notes the state of the files.
// Of what can go wrong, only the lack of a sandbox stops the task.
func (t *task) inspectWorkspace(ctx context.Context, before state) error {
	if err := t.survey(ctx); err != nil {
		return err
	}

	// What a crashed task changed was never reported, so its mark still stands.
	if before.taskOpen {
		t.marked = true
		return nil
	}
	_, problem, err := query[bool](ctx, t, markScript, nil)
	t.marked = problem == "" && err == nil
	t.warn(ctx, "The changed files can't be listed", problem)
	return err
}

// warn records a problem, unless there is none or a cancel caused it.
func (t *task) warn(ctx context.Context, what, problem string) {
	if problem != "" && ctx.Err() == nil {
		t.record(&Warning{Text: what + ": " + problem})
	}
}

// query runs one of the coordinator's scripts, and returns the value that it
// passes to report, or else what its problem was. The error is the executor's.
func query[T any](ctx context.Context, t *task, script string, text map[string]string) (value T, problem string, err error) {
	var reported json.RawMessage
	result, err := t.executor.Execute(ctx, Job{
		Egress:  t.recordEgress,
		Script:  script,
		Text:    text,
		Helpers: []string{"report"},
		Call: func(_ context.Context, call Call) {
			reported = call.Args
			call.Reply(nil, nil)
		},
	})
	if err != nil {
		return value, "", err
	}
	var args [1]T
	usable := result.Status == StatusOK && len(reported) <= maxReport && json.Unmarshal(reported, &args) == nil
	if !usable {
		headline, _, _ := strings.Cut(result.Output, "\n")
		return value, cmp.Or(strings.TrimPrefix(headline, "Uncaught Error: "), "the sandbox gave no usable answer"), nil
	}
	return args[0], "", nil
}
