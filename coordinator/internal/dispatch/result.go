package dispatch

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/bus"
	"github.com/berth/berth/internal/bound"
	"github.com/berth/berth/internal/execution"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/helper"
	"github.com/berth/berth/internal/plain"
	"github.com/berth/berth/internal/protocol"
	"github.com/berth/berth/provider"
)

const (
	maxArtifactPath = 255

	// maxWaiting bounds the part of an adopted script's reported time that its
	// time limit doesn't count, such as waits for approval.
	maxWaiting = 24 * time.Hour
)

const (
	limitNote    = "\n[A connection was cut at the session's limit (--egress-bytes or --egress-connections).]\n"
	afterRestart = "The script may have run in part. The next one gets a new sandbox, with no background processes."
	notFound     = "The coordinator stopped, and the sandbox has no record of this script. It may have run in part, and was not run again."
)

var imageTypes = []string{"image/png", "image/jpeg", "image/gif", "image/webp"}

// ended returns a result that the coordinator has to write itself.
func ended(status execution.Status, why string) execution.Result {
	return execution.Result{Status: status, Output: "[" + why + "]\n"}
}

// finish handles what was sent before the result, and then the result.
func (f *flight) finish(ctx context.Context, r protocol.Result) execution.Result {
	f.checked = false // a late Unknown is of no use
	for range len(f.inbox) {
		f.handle(ctx, <-f.inbox)
	}
	f.output(r.Live)
	f.collectEgress(f.sandbox.hasEgress.Load())
	if !f.adopted {
		return f.vet(r)
	}

	if r.Unstarted { // here, but an earlier container may have had it
		return ended(execution.StatusInterrupted, notFound)
	}
	if name := helper.TaskComplete.Name; r.Completion != nil && !f.completed && f.serves(name) {
		f.job.Call(ctx, execution.Call{Helper: name, Args: r.Completion, Reply: func(json.RawMessage, error) {}})
	}
	result := f.vet(r)
	result.DurationMS = max(0, min(r.DurationMS, f.limits.ScriptTime.Milliseconds()+maxWaiting.Milliseconds()))
	return result
}

// orphaned ends a job whose sandbox ended first.
func (f *flight) orphaned() (execution.Result, error) {
	cause := context.Cause(f.sandbox.life)
	switch {
	case f.sandbox.detached():
		return execution.Result{}, ErrClosed
	case f.bounced.Load() && !f.resent:
		return execution.Result{}, fmt.Errorf("%w: %w", errUnheard, cause)
	case errors.Is(cause, fault.Fenced):
		return ended(execution.StatusInterrupted, "Another coordinator took the session over while the script ran."), nil
	}
	f.collectEgress(!errors.Is(cause, errStopped))
	return ended(execution.StatusInterrupted, fmt.Sprintf("The sandbox ended while the script ran: %v. %s", cause, afterRestart)), nil
}

// abandon kills a sandbox that has not ended the job in time.
func (f *flight) abandon() (execution.Result, error) {
	_ = f.sandbox.stop() // the executor tries again, and reports it, before the next job
	if f.sandbox.detached() {
		return execution.Result{}, ErrClosed
	}
	f.reportEgress()
	switch {
	case f.missing:
		return ended(execution.StatusInterrupted, notFound), nil
	case f.cancelling:
		return ended(execution.StatusCancelled, "The script was cancelled, and its sandbox had to be killed. "+afterRestart), nil
	}
	return ended(execution.StatusTimeout, fmt.Sprintf(
		"The script timed out after %s (--script-timeout), and its sandbox had to be killed. %s", f.limits.ScriptTime, afterRestart)), nil
}

// collectEgress reports the job's last connections. It asks the node only if
// that may have more.
func (f *flight) collectEgress(more bool) {
	if f.job.Egress == nil {
		return
	}
	var last <-chan outcome
	if more {
		last = f.sandbox.poll()
	}
	awaitPolls(f.polled, last)
	f.reportEgress()
}

func (f *flight) reportEgress() {
	if f.job.Egress == nil {
		return
	}
	for _, report := range f.sandbox.owner.egress.take() {
		f.job.Egress(report)
		f.limited = f.limited || report.Verdict == bus.VerdictLimited
	}
}

// output passes on live output, bounded and cleaned again. Cleaning can make a
// byte into three, and the runner's limit counts bytes as they were printed.
func (f *flight) output(text string) {
	const growth, noticeRoom = 3, 128
	text = plain.Text(plain.Head(text, int(growth*f.limits.Live+noticeRoom-f.live)))
	f.live += int64(len(text))
	if f.job.Output != nil && text != "" {
		f.job.Output(text)
	}
}

// vet bounds and cleans what the runner says of the job.
func (f *flight) vet(r protocol.Result) execution.Result {
	result := execution.Result{Status: execution.Status(r.Status), Output: plain.Text(r.Output), Truncated: r.Truncated}
	// A transfer that is cut halfway has no way to say why.
	if f.limited && !strings.Contains(result.Output, "--egress-") && len(result.Output)+len(limitNote) <= int(f.limits.Result) {
		result.Output += limitNote
	}
	if limit := int(f.limits.Result); len(result.Output) > limit {
		result.Output, result.Truncated = plain.Head(result.Output, limit), true
	}
	if a := r.Artifact; len(a) <= maxArtifactPath && a == path.Clean(plain.Line(a)) && path.Dir(a) == protocol.ArtifactDir {
		result.Artifact = a
	}
	for _, image := range r.Images[:min(len(r.Images), bound.Images)] {
		// The bytes say what they are, since a service refuses a mislabelled image.
		if kind := http.DetectContentType(image.Data); len(image.Data) <= bound.ImageSize && slices.Contains(imageTypes, kind) {
			result.Images = append(result.Images, provider.Image{MediaType: kind, Data: image.Data})
		}
	}
	switch r.Status {
	case execution.StatusOK, execution.StatusError, execution.StatusTimeout, execution.StatusCancelled, execution.StatusInterrupted:
	default:
		result.Status = execution.StatusError
	}
	return result
}
