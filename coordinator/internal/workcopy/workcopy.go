// Package workcopy owns the coordinator's side of working on a copy. The runner
// does the work, so all of it goes through an executor, and none through the
// host's files. The calls for one copy must share a /state, and not overlap.
package workcopy

import (
	"context"
	_ "embed"
	"encoding/base64"
	"fmt"
	"io"
	"strings"

	"github.com/berth/berth/coordinator/internal/probe"
	"github.com/berth/berth/internal/execution"
	"github.com/berth/berth/internal/size"
)

const (
	maxPatch  = 128 * size.MiB
	chunkSize = size.MiB
)

var errTooLarge = fmt.Errorf("the patch is over the limit of %s", size.Format(maxPatch))

//go:embed step.js
var stepScript string

// Make copies the sandbox's directory source into its empty workspace, and
// takes the result as the base of diffs.
func Make(ctx context.Context, e execution.Executor, source string) error {
	_, err := step(ctx, e, "make "+source, nil)
	return err
}

// Diff writes the patch from the base to the workspace.
func Diff(ctx context.Context, e execution.Executor, w io.Writer) error {
	if _, err := step(ctx, e, fmt.Sprint("diff ", maxPatch), nil); err != nil {
		return err
	}
	for n, total := 0, 0; ; n++ {
		text, err := step(ctx, e, fmt.Sprint("read ", n), nil)
		if err != nil {
			return err
		}
		chunk, err := base64.StdEncoding.DecodeString(text)
		if err != nil {
			return fmt.Errorf("read the patch: %w", err)
		}
		total += len(chunk)
		if total > maxPatch {
			return errTooLarge
		}
		if _, err := w.Write(chunk); err != nil || len(chunk) < chunkSize {
			return err
		}
	}
}

// Apply applies a patch from [Diff] to the workspace, all or nothing, and moves
// the base past it. Once files are being written, ctx no longer stops it.
func Apply(ctx context.Context, e execution.Executor, patch io.Reader) error {
	for offset := 0; ; {
		chunk, err := io.ReadAll(io.LimitReader(patch, chunkSize))
		switch {
		case err != nil:
			return fmt.Errorf("read the patch: %w", err)
		case len(chunk) == 0 && offset == 0:
			return nil
		case len(chunk) == 0:
			_, err := step(context.WithoutCancel(ctx), e, "apply", nil)
			return err
		case offset+len(chunk) > maxPatch:
			return errTooLarge
		}
		if _, err := step(ctx, e, fmt.Sprint("write ", offset), chunk); err != nil {
			return err
		}
		offset += len(chunk)
	}
}

// step runs one of the runner's steps, and returns what it prints.
func step(ctx context.Context, e execution.Executor, args string, input []byte) (string, error) {
	report, err := probe.Run[struct{ Output, Failure string }](ctx, e, execution.Job{
		Script: stepScript,
		Text:   map[string]string{"step": args, "input": base64.StdEncoding.EncodeToString(input)},
	}, 2*chunkSize)
	if report.Failure != "" {
		return "", probe.Failure(strings.TrimPrefix(report.Failure, "runner: "))
	}
	return report.Output, err
}
