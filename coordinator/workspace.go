package coordinator

import (
	"context"
	_ "embed"
	"errors"
	"strings"

	"github.com/berth/berth/coordinator/internal/probe"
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
// passes to report, or else the first line of its problem. The error is the executor's.
func query[T any](ctx context.Context, t *task, script string, text map[string]string) (value T, problem string, err error) {
	value, err = probe.Run[T](ctx, t.executor, Job{Egress: t.recordEgress, Script: script, Text: text}, maxReport)
	failure, failed := errors.AsType[probe.ScriptError](err)
	if !failed {
		return value, "", err
	}
	headline, _, _ := strings.Cut(string(failure), "\n")
	return value, strings.TrimPrefix(headline, "Uncaught Error: "), nil
}
