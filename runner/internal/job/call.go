package job

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/berth/berth/internal/helper"
	"github.com/berth/berth/runner/internal/ipc"
	"github.com/berth/berth/runner/internal/output"
	"github.com/berth/berth/runner/internal/proc"
	"github.com/berth/berth/runner/internal/shell"
)

// exitTimedOut is what timeout(1) exits with.
const exitTimedOut = 124

var errCommandTime = errors.New("command time is up")

// An answer is the reply to a call, and its body.
type answer struct {
	ipc.Reply
	body []byte
}

func failure(err error) answer { return answer{Reply: ipc.Reply{Error: err.Error()}} }

// call starts a helper call that the worker passed on, and answers it later.
func (j *Job) call(ctx context.Context, w *worker, call ipc.Call) {
	var wait func() answer
	room := &room{slots: j.large}
	switch call.Helper {
	case helper.Bash.Name:
		wait = func() answer { return j.bash(ctx, call, room) }
	case helper.GH.Name:
		wait = func() answer { return j.gh(ctx, call, room) }
	case helper.Python.Name:
		wait = j.python(ctx, call, room)
	case helper.MCP.Name:
		wait = func() answer { return j.mcp(ctx, call) }
	case helper.Search.Name:
		wait = func() answer { return j.search(ctx, call) }
	default:
		wait = j.callUp(ctx, call)
	}
	j.calls.Go(func() {
		defer room.release()
		a := wait()
		a.ID = call.ID
		if ctx.Err() == nil {
			_ = w.Send(ipc.Message{Reply: &a.Reply, Body: a.body}) // converse notices a dead worker
		}
	})
}

func (j *Job) bash(jobCtx context.Context, call ipc.Call, room *room) answer {
	args, err := helper.Bash.Parse(call.Args)
	if err != nil {
		return failure(err)
	}
	timeout, advice := j.commandTime(args.TimeoutMS)
	return j.execute(jobCtx, shell.Command{Text: args.Command, Dir: args.Cwd, Env: args.Env}, timeout, advice, room)
}

// execute runs cmd, and answers with its output and how it ended.
func (j *Job) execute(jobCtx context.Context, cmd shell.Command, timeout time.Duration, advice string, room *room) answer {
	outOfMemory := j.env.Procs.WatchMemory()
	var code int
	out, err := j.command(jobCtx, timeout, room, func(ctx context.Context, out io.Writer) (err error) {
		code, err = j.env.Shell.Run(ctx, cmd, out)
		return err
	})

	j.explain(cmd, out, code != 0)
	a := answer{Reply: ipc.Reply{Text: true, ExitCode: code}, body: out}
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
func (j *Job) command(jobCtx context.Context, timeout time.Duration, room *room, run func(context.Context, io.Writer) error) ([]byte, error) {
	ctx, cancel := context.WithTimeoutCause(jobCtx, timeout, errCommandTime)
	defer cancel()

	j.relieve()
	spool := j.commandSpool()
	err := run(ctx, io.MultiWriter(room.until(ctx), spool, j.live.Source()))
	out := j.keep(spool)
	if jobCtx.Err() != nil && len(out) > 0 {
		// The script won't see this output, so the result has to show it.
		j.noteWith("Output of a command that was stopped:", out)
	}
	return out, err
}

// commandTime returns how long a command may run, and advice on getting more,
// which the caller ends with another way to do the work.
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

func (j *Job) commandSpool() *output.Spool {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.commands++
	return output.NewSpool(int(j.env.Limits.Bash), j.artifactPath(fmt.Sprintf("-%d", j.commands)), j.env.Limits.Artifact)
}

// keep ends a command's spool, and remembers its artifact for the job's notice.
func (j *Job) keep(spool *output.Spool) []byte {
	value := spool.Value(int(j.env.Limits.Result))
	if value.Stored != "" {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.stored = append(j.stored, value.Stored)
	}
	return value.Bytes
}
