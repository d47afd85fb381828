package job

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/berth/berth/internal/helper"
	"github.com/berth/berth/internal/sandboxenv"
	"github.com/berth/berth/internal/size"
	"github.com/berth/berth/runner/internal/ipc"
	"github.com/berth/berth/runner/internal/proc"
	"github.com/berth/berth/runner/internal/shell"
)

// exitTimedOut is what timeout(1) exits with.
const exitTimedOut = 124

var errCommandTime = errors.New("command time is up")

// A callResult is the reply to a helper call, with its body.
type callResult struct {
	ipc.Reply
	body []byte
}

func failure(err error) callResult { return callResult{Reply: ipc.Reply{Error: err.Error()}} }

// call starts a helper call that the worker forwarded, and sends the reply when it
// finishes.
func (j *Job) call(ctx context.Context, w *worker, call ipc.Call) {
	var wait func() callResult
	slot := &outputSlot{slots: j.outputSlots}
	switch call.Helper {
	case helper.Bash.Name:
		wait = func() callResult { return j.bash(ctx, call, slot) }
	case helper.GH.Name:
		wait = func() callResult { return j.gh(ctx, call, slot) }
	case helper.Python.Name:
		wait = j.python(ctx, call, slot)
	case helper.MCP.Name:
		wait = func() callResult { return j.mcp(ctx, call) }
	case helper.Search.Name:
		wait = func() callResult { return j.search(ctx, call) }
	default:
		wait = j.callCoordinator(ctx, call)
	}
	j.calls.Go(func() {
		defer slot.release()
		a := wait()
		a.ID = call.ID
		if ctx.Err() == nil {
			_ = w.Send(ipc.Message{Reply: &a.Reply, Body: a.body}) // serveWorker notices if the worker has died
		}
	})
}

func (j *Job) bash(jobCtx context.Context, call ipc.Call, slot *outputSlot) callResult {
	args, err := helper.Bash.Parse(call.Args)
	if err != nil {
		return failure(err)
	}
	timeout, advice := j.commandTime(args.TimeoutMS)
	return j.execute(jobCtx, shell.Command{Text: args.Command, Dir: args.Cwd, Env: args.Env}, timeout, advice, slot)
}

// execute runs cmd, and returns its output and exit status.
func (j *Job) execute(jobCtx context.Context, cmd shell.Command, timeout time.Duration, advice string, slot *outputSlot) callResult {
	outOfMemory := j.env.Procs.WatchMemory()
	var code int
	out, err := j.command(jobCtx, timeout, slot, func(ctx context.Context, out io.Writer) (err error) {
		code, err = j.env.Shell.Run(ctx, cmd, out)
		return err
	})

	j.addHints(cmd, out, code != 0)
	a := callResult{Reply: ipc.Reply{Text: true, ExitCode: code}, body: out}
	switch {
	case errors.Is(err, errCommandTime):
		a.ExitCode, a.Error = exitTimedOut, fmt.Sprintf("the command timed out after %s and was killed; %s run it in the background with &", timeout, advice)
	case err != nil:
		return failure(err)
	case code == proc.ExitKilled && outOfMemory():
		a.Error = fmt.Sprintf("the command ran out of memory (--memory) and was killed, with exit code %d", code)
	case code != 0:
		a.Error = fmt.Sprintf("the command failed with exit code %d", code)
	}
	return a
}

// command runs a shell command or a cell within the limits on time and output,
// and returns what is kept of its output. When time is up, the cause of run's
// context is errCommandTime.
func (j *Job) command(jobCtx context.Context, timeout time.Duration, slot *outputSlot, run func(context.Context, io.Writer) error) ([]byte, error) {
	ctx, cancel := context.WithTimeoutCause(jobCtx, timeout, errCommandTime)
	defer cancel()

	j.killLeftovers()
	spool := j.commandSpool()
	err := run(ctx, io.MultiWriter(slot.writer(ctx), spool, j.live.Source()))
	out := j.finishSpool(spool)
	if jobCtx.Err() != nil && len(out) > 0 {
		// The script won't see this output, so the result has to show it.
		j.noteWith("Output of a command that was stopped:", out)
	}
	return out, err
}

// commandTime returns a command's timeout, and the start of a sentence on how to
// get more time. The caller completes the sentence with an alternative.
func (j *Job) commandTime(requestedMS float64) (timeout time.Duration, advice string) {
	limits := j.env.Limits
	if requestedMS <= 0 {
		requestedMS = float64(limits.CommandTime.Milliseconds())
	}
	if requestedMS >= float64(limits.MaxCommandTime.Milliseconds()) {
		return limits.MaxCommandTime, "no command gets longer (--max-command-timeout), so"
	}
	return time.Duration(requestedMS * float64(time.Millisecond)), "pass a larger timeoutMs, or"
}

func (j *Job) commandSpool() *outputSpool {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.commands++
	return newOutputSpool(int(j.env.Limits.Bash), j.artifactPath(fmt.Sprintf("-%d", j.commands)), j.env.Limits.Artifact)
}

// finishSpool closes a command's spool and returns its output. It records any
// artifact for the job's truncation notice.
func (j *Job) finishSpool(spool *outputSpool) []byte {
	value := spool.Value(int(j.env.Limits.Result))
	if value.Stored != "" {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.stored = append(j.stored, value.Stored)
	}
	return value.Bytes
}

// gh runs the GitHub CLI directly, so that no shell interprets its arguments.
func (j *Job) gh(ctx context.Context, call ipc.Call, slot *outputSlot) callResult {
	args, err := helper.GH.Parse(call.Args)
	if err != nil {
		return failure(err)
	}
	path, ok := j.env.Shell.LookPath("gh")
	if !ok {
		return failure(errors.New("the sandbox has no gh; " + sandboxenv.Remedy("GitHub's CLI")))
	}
	timeout, _ := j.commandTime(0)
	return j.execute(ctx, shell.Command{
		Program: append([]string{path}, args.Args...),
		Env: map[string]string{
			"GH_PROMPT_DISABLED": "1", "GH_NO_UPDATE_NOTIFIER": "1", "GH_NO_EXTENSION_UPDATE_NOTIFIER": "1", "GH_PAGER": "cat",
		},
	}, timeout, "use bash to pass a larger timeoutMs, or to", slot)
}

const (
	smallOutput     = 256 * size.KiB
	maxLargeOutputs = 4
)

// An outputSlot limits how many calls of a job hold a large output in memory at
// once, so that concurrent commands can't exhaust the sandbox's memory. Each call
// has its own.
type outputSlot struct {
	slots   chan struct{}
	ctx     context.Context
	written int
	held    bool
}

// writer returns a writer to place before the call's spool. Once the output is
// large, it blocks the command until a slot is free or ctx ends.
func (s *outputSlot) writer(ctx context.Context) io.Writer {
	s.ctx = ctx
	return s
}

func (s *outputSlot) Write(p []byte) (int, error) {
	s.written += len(p)
	if s.written > smallOutput && !s.held {
		select {
		case s.slots <- struct{}{}:
			s.held = true
		case <-s.ctx.Done(): // The command is being killed, so little more output follows.
		}
	}
	return len(p), nil
}

func (s *outputSlot) release() {
	if s.held {
		<-s.slots
	}
}
