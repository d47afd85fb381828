package job

import (
	"context"
	"errors"

	"github.com/berth/berth/internal/helper"
	"github.com/berth/berth/internal/sandboxenv"
	"github.com/berth/berth/runner/internal/ipc"
	"github.com/berth/berth/runner/internal/shell"
)

// gh runs GitHub's program as a command, with no shell to read its arguments.
func (j *Job) gh(ctx context.Context, call ipc.Call, room *room) answer {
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
	}, timeout, "use bash to pass a larger timeoutMs, or to", room)
}
