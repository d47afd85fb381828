package worker

import (
	"context"
	"encoding/json"
	"path/filepath"
	"slices"
	"sync"

	"github.com/dop251/goja"

	"github.com/berth/berth/internal/helper"
	"github.com/berth/berth/internal/protocol"
	"github.com/berth/berth/runner/internal/grep"
	"github.com/berth/berth/runner/internal/notebook"
	"github.com/berth/berth/runner/internal/patch"
	"github.com/berth/berth/runner/internal/workspace"
)

var markFile = filepath.Join(protocol.StateDir, "workspace-mark")

// internalHelpers names the coordinator's helpers that are only called on a script's behalf.
var internalHelpers = []string{helper.Approve.Name, helper.ProposePatch.Name, helper.Embed.Name}

// installHelpers defines the helpers that every script has. Those that only
// touch files run here. Commands run in the runner, which outlives this process.
func (r *run) installHelpers() {
	onFiles(r, helper.ReadFile, workspace.Workspace.Read)
	onFiles(r, helper.WriteFile, workspace.Workspace.Write)
	onFiles(r, helper.RemoveFile, workspace.Workspace.Remove)
	onFiles(r, helper.RenameFile, workspace.Workspace.Rename)
	onFiles(r, helper.Ls, workspace.Workspace.List)
	onFiles(r, helper.Glob, workspace.Workspace.Glob)
	var rgNotes sync.Map // A script that searches in a loop gets each note once.
	onFiles(r, helper.Rg, func(w workspace.Workspace, ctx context.Context, args helper.RgArgs) (string, error) {
		return grep.Search(ctx, w.Root, args, func(note string) {
			if _, repeated := rgNotes.LoadOrStore(note, true); !repeated {
				w.Note(note)
			}
		})
	})
	onFiles(r, helper.MarkWorkspace, func(w workspace.Workspace, ctx context.Context, _ helper.None) (helper.None, error) {
		return helper.None{}, workspace.Mark(ctx, w.Root, markFile)
	})
	onFiles(r, helper.WorkspaceChanges, func(w workspace.Workspace, ctx context.Context, _ helper.None) (helper.Changes, error) {
		return workspace.ChangesSince(ctx, w.Root, markFile)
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
		if !slices.Contains(internalHelpers, name) {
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
func onFiles[A, R any](r *run, h helper.Helper[A, R], work func(workspace.Workspace, context.Context, A) (R, error)) {
	r.defineHelper(h.Name, func(c *call) {
		ws := r.workspace()
		r.calls.startLocal(nil, func() (settle func()) {
			var result R
			args, err := h.Parse(c.args)
			if err == nil {
				result, err = work(ws, context.Background(), args)
			}
			if err != nil {
				return func() { c.fail(err.Error()) }
			}
			return func() { c.succeed(toValue(r, result)) }
		})
	})
}

func (r *run) workspace() workspace.Workspace {
	return workspace.Workspace{Root: protocol.WorkspaceDir, MaxRead: r.limits.Read, Note: r.note}
}

// note prints a bracketed line from Berth. It is safe for concurrent use.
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

// An edited is the result of an edit: the text for the script, and any preview
// that awaits a decision.
type edited struct {
	text    string
	preview *helper.Preview
}

// installEdits defines the helpers that read a file, change it and write it back.
func (r *run) installEdits() {
	onEdit(r, helper.ApplyPatch, func(w workspace.Workspace, args helper.ApplyPatchArgs) (edited, error) {
		if args.Preview {
			diff, preview, err := patch.Preview(w, args.Patch)
			return edited{diff, &preview}, err
		}
		summary, err := patch.Apply(w, args.Patch)
		return edited{text: summary}, err
	})
	onEdit(r, helper.ApplyPreview, func(w workspace.Workspace, preview helper.Preview) (edited, error) {
		summary, err := patch.ApplyPreview(w, preview)
		return edited{text: summary}, err
	})
	onEdit(r, helper.EditNotebook, func(w workspace.Workspace, args helper.EditNotebookArgs) (edited, error) {
		summary, err := notebook.Edit(w, context.Background(), args)
		return edited{text: summary}, err
	})
}

// onEdit is onFiles for an edit. A script's edits run in the order that it
// requested them, each under the sandbox's edit lock.
func onEdit[A any](r *run, h helper.Helper[A, string], edit func(workspace.Workspace, A) (edited, error)) {
	r.defineHelper(h.Name, func(c *call) {
		ws := r.workspace()
		r.calls.lastEdit = r.calls.startLocal(r.calls.lastEdit, func() (settle func()) {
			var result edited
			args, err := h.Parse(c.args)
			if err == nil {
				result, err = workspace.WithEditLock(func() (edited, error) { return edit(ws, args) })
			}
			switch {
			case err != nil:
				return func() { c.fail(err.Error()) }
			case result.preview != nil:
				return func() { r.propose(c, *result.preview, result.text) }
			}
			return func() { c.succeed(r.vm.ToValue(result.text)) }
		})
	})
}

// propose has the coordinator store a preview, and then gives c the diff.
func (r *run) propose(c *call, preview helper.Preview, diff string) {
	args := must(json.Marshal([]helper.Preview{preview}))
	r.callFirst(c, helper.ProposePatch.Name, args, func() { c.succeed(r.vm.ToValue(diff)) })
}

// maxFetches is how many requests run at once. They don't share the file helpers'
// slots, so that slow servers can't block file access.
const maxFetches = 16

// fetch serves the global of that name, once it has made its arguments plain data.
func (r *run) fetch(request goja.Value) (response goja.Value, cancel func()) {
	ctx, cancel := context.WithCancel(context.Background())
	return r.callHelper(helper.Fetch.Name, []goja.Value{request}, func(c *call) {
		r.calls.startIn(r.calls.fetchSlots, nil, func() (settle func()) {
			defer cancel()
			args, err := helper.Fetch.Parse(c.args)
			if err != nil {
				return func() { c.fail(err.Error()) }
			}
			resp, err := r.web().Fetch(ctx, args)
			if err != nil {
				return func() { c.fail(err.Error()) }
			}
			return func() {
				value := r.calls.fromJSON(must(json.Marshal(resp))).ToObject(r.vm)
				check(value.Set("body", r.vm.NewArrayBuffer(resp.Body)))
				c.succeed(value)
			}
		})
	}), cancel
}

func (r *run) fetchMarkdown(c *call) {
	r.calls.startIn(r.calls.fetchSlots, nil, func() (settle func()) {
		var text string
		args, err := helper.FetchMarkdown.Parse(c.args)
		if err == nil {
			text, err = r.web().Markdown(context.Background(), args)
		}
		if err != nil {
			return func() { c.fail(err.Error()) }
		}
		return func() { c.succeed(r.vm.ToValue(text)) }
	})
}
