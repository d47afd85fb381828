// Package probe runs Berth's own scripts in a sandbox, and gets data back from
// them. A script hands its value to the helper report, since its output is cut
// and cleaned for a model.
package probe

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/berth/berth/internal/execution"
	"github.com/berth/berth/internal/plain"
	"github.com/berth/berth/internal/size"
)

const maxFailure = 8 * size.KiB

// A ScriptError is a script that ran, and failed or reported nothing usable.
type ScriptError string

// ErrUnusable is a report that is missing, too long or malformed.
const ErrUnusable ScriptError = "the sandbox gave no usable answer"

func (e ScriptError) Error() string { return string(e) }

// Failure returns a sandbox's own words as an error, bounded and plain.
func Failure(text string) ScriptError {
	text = strings.TrimSpace(plain.Text(plain.Head(text, maxFailure)))
	if text == "" {
		return ErrUnusable
	}
	return ScriptError(text)
}

// Run runs job, and returns the value that it reports in at most limit bytes of
// JSON. The value comes from the sandbox, and is not to be trusted.
func Run[T any](ctx context.Context, executor execution.Executor, job execution.Job, limit int) (value T, err error) {
	var reported json.RawMessage
	job.Helpers = []string{"report"}
	job.Call = func(_ context.Context, call execution.Call) {
		reported = call.Args
		call.Reply(nil, nil)
	}
	result, err := executor.Execute(ctx, job)
	var args [1]T
	switch {
	case err != nil:
		return value, err
	case result.Status != execution.StatusOK && ctx.Err() != nil:
		return value, fmt.Errorf("%w %w", context.Cause(ctx), Failure(result.Output))
	case result.Status != execution.StatusOK:
		return value, Failure(result.Output)
	case len(reported) > limit || json.Unmarshal(reported, &args) != nil:
		return value, ErrUnusable
	}
	return args[0], nil
}
