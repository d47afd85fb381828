package worker

import (
	"context"
	"encoding/json"
	"path/filepath"
	"slices"

	"github.com/dop251/goja"

	"github.com/berth/berth/internal/helper"
	"github.com/berth/berth/internal/protocol"
	"github.com/berth/berth/runner/internal/changes"
	"github.com/berth/berth/runner/internal/files"
	"github.com/berth/berth/runner/internal/grep"
	"github.com/berth/berth/runner/internal/notebook"
)

var markFile = filepath.Join(protocol.StateDir, "workspace-mark")

// onBehalf names the coordinator's helpers that are only called on a script's behalf.
var onBehalf = []string{helper.Approve.Name, helper.ProposePatch.Name, helper.Embed.Name}

// installHelpers defines the helpers that every script has. Those that only
// touch files run here. Commands run in the runner, which outlives this process.
func (r *run) installHelpers() {
	onFiles(r, helper.ReadFile, files.Workspace.Read)
	onFiles(r, helper.WriteFile, files.Workspace.Write)
	onFiles(r, helper.RemoveFile, files.Workspace.Remove)
	onFiles(r, helper.RenameFile, files.Workspace.Rename)
	onFiles(r, helper.Ls, files.Workspace.List)
	onFiles(r, helper.Glob, files.Workspace.Glob)
	onFiles(r, helper.Rg, func(w files.Workspace, ctx context.Context, args helper.RgArgs) (string, error) {
		return grep.Search(ctx, w.Root, args)
	})
	onFiles(r, helper.MarkWorkspace, func(w files.Workspace, ctx context.Context, _ helper.None) (helper.None, error) {
		return helper.None{}, changes.Mark(ctx, w.Root, markFile)
	})
	onFiles(r, helper.WorkspaceChanges, func(w files.Workspace, ctx context.Context, _ helper.None) (helper.Changes, error) {
		return changes.Since(ctx, w.Root, markFile)
	})

	onFiles(r, helper.ReadNotebook, notebook.Read)
	r.installEdits()
	r.defineHelper(helper.FetchMarkdown.Name, r.fetchMarkdown) // fetch is among the lazy globals

	for _, name := range []string{helper.Bash.Name, helper.GH.Name, helper.Python.Name, helper.Search.Name, helper.MCP.Name} {
		r.defineHelper(name, r.callRemote)
	}
	r.defineHelper(helper.Sleep.Name, func(c *call) {
		args, err := helper.Sleep.Parse(c.args)
		if err != nil {
			c.fail(err.Error())
			return
		}
		r.timers.add(&timer{run: func() { c.succeed(goja.Undefined()) }}, args.MS)
	})
}

// installJob defines what only this job has.
func (r *run) installJob(job protocol.Job) {
	text := r.vm.NewObject()
	for name, value := range job.Text {
		check(text.DefineDataProperty(name, r.vm.ToValue(value), goja.FLAG_TRUE, goja.FLAG_TRUE, goja.FLAG_TRUE))
	}
	check(r.vm.Set("text", text))
	for _, name := range job.Helpers {
		if !slices.Contains(onBehalf, name) {
			r.defineHelper(name, r.callRemote)
		}
	}
	for _, name := range job.Denied {
		r.defineHelper(name, func(c *call) { c.fail("denied: this agent may not use it (--deny, or the agent's definition)") })
	}
	r.calls.asked = job.Asked
}

// onFiles defines a helper that does its work on another goroutine. The work
// is never cancelled: to stop a job, the runner kills the process.
func onFiles[A, R any](r *run, h helper.Helper[A, R], work func(files.Workspace, context.Context, A) (R, error)) {
	r.defineHelper(h.Name, func(c *call) {
		workspace := r.workspace()
		r.calls.startLocal(nil, func() (settle func()) {
			var result R
			args, err := h.Parse(c.args)
			if err == nil {
				result, err = work(workspace, context.Background(), args)
			}
			if err != nil {
				return func() { c.fail(err.Error()) }
			}
			return func() { c.succeed(toValue(r, result)) }
		})
	})
}

func (r *run) workspace() files.Workspace {
	return files.Workspace{Root: protocol.WorkspaceDir, MaxRead: r.limits.Read, Note: r.note}
}

// note prints a line in Berth's own voice. It is safe for concurrent use.
func (r *run) note(text string) { r.print("[" + text + "]\n") }

// toValue returns a helper's result as plain JavaScript data.
func toValue[R any](r *run, result R) goja.Value {
	switch result := any(result).(type) {
	case helper.None:
		return goja.Undefined()
	case string:
		return r.vm.ToValue(result)
	case *string:
		if result == nil {
			return goja.Null()
		}
		return r.vm.ToValue(*result)
	}
	return r.calls.fromJSON(must(json.Marshal(result)))
}
