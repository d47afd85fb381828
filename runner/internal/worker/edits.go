package worker

import (
	"context"
	"encoding/json"

	"github.com/berth/berth/internal/helper"
	"github.com/berth/berth/runner/internal/critical"
	"github.com/berth/berth/runner/internal/files"
	"github.com/berth/berth/runner/internal/notebook"
	"github.com/berth/berth/runner/internal/patch"
)

// An edited is what an edit tells its script, and any preview that it leaves
// for a decision.
type edited struct {
	text    string
	preview *helper.Preview
}

// installEdits defines the helpers that read a file, change it and write it back.
func (r *run) installEdits() {
	onEdit(r, helper.ApplyPatch, func(w files.Workspace, args helper.ApplyPatchArgs) (edited, error) {
		if args.Preview {
			diff, preview, err := patch.Preview(w, args.Patch)
			return edited{diff, &preview}, err
		}
		summary, err := patch.Apply(w, args.Patch)
		return edited{text: summary}, err
	})
	onEdit(r, helper.ApplyPreview, func(w files.Workspace, preview helper.Preview) (edited, error) {
		summary, err := patch.ApplyPreview(w, preview)
		return edited{text: summary}, err
	})
	onEdit(r, helper.EditNotebook, func(w files.Workspace, args helper.EditNotebookArgs) (edited, error) {
		summary, err := notebook.Edit(w, context.Background(), args)
		return edited{text: summary}, err
	})
}

// onEdit is onFiles for an edit. A script's edits run in the order that it
// asked for them, each in the sandbox's critical section.
func onEdit[A any](r *run, h helper.Helper[A, string], edit func(files.Workspace, A) (edited, error)) {
	r.defineHelper(h.Name, func(c *call) {
		workspace := r.workspace()
		r.calls.lastEdit = r.calls.startLocal(r.calls.lastEdit, func() (settle func()) {
			var result edited
			args, err := h.Parse(c.args)
			if err == nil {
				result, err = critical.Do(func() (edited, error) { return edit(workspace, args) })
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
