package job

import (
	"context"
	"io"

	"github.com/berth/berth/internal/helper"
	"github.com/berth/berth/runner/internal/ipc"
)

// mcp passes a request to a server in the sandbox. Its progress is live output.
func (j *Job) mcp(ctx context.Context, call ipc.Call) answer {
	args, err := helper.MCP.Parse(call.Args)
	if err != nil {
		return failure(err)
	}
	live := j.live.Source()
	value, err := j.env.MCP.Request(ctx, args, func(line string) {
		_, _ = io.WriteString(live, line) // live output may be lost
	})
	if err != nil {
		if ctx.Err() != nil && args.Tool == "" {
			j.note(err.Error()) // the script won't hear why the server was slow to start
		}
		return failure(err)
	}
	return answer{Reply: ipc.Reply{Text: true}, body: value}
}
