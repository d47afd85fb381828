package coordinator

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/berth/berth/internal/helper"
)

// changesTimeout bounds the look at the workspace after a cancel.
const changesTimeout = 10 * time.Second

// reportChanges records what the task did to the files.
func (t *task) reportChanges(ctx context.Context) {
	changes := t.listChanges(ctx)
	if len(changes.Files)+len(changes.Git) == 0 {
		return
	}
	event := &FilesChanged{Files: []FileChange{}, More: changes.More, Git: changes.Git}
	for _, change := range changes.Files {
		event.Files = append(event.Files, FileChange(change))
	}
	t.record(event)
}

// listChanges returns what the task has done to the files so far, even after a cancel.
func (t *task) listChanges(ctx context.Context) helper.Changes {
	if !t.marked {
		return t.carried
	}
	changes, problem, err := query[helper.Changes](ctx, t, changesScript, nil)
	if ctx.Err() != nil && (problem != "" || err != nil) {
		brief, cancel := context.WithTimeout(context.WithoutCancel(ctx), changesTimeout)
		defer cancel()
		changes, problem, err = query[helper.Changes](brief, t, changesScript, nil)
	}
	if err != nil {
		problem = err.Error()
	}
	t.warn(context.WithoutCancel(ctx), "The changed files can't be listed", problem)
	return addChanges(t.carried, changes)
}

// addChanges returns the effect of one list of changes and then another.
func addChanges(first, then helper.Changes) helper.Changes {
	if len(first.Files)+len(first.Git) == 0 {
		return then
	}
	net := map[string]string{}
	for _, file := range slices.Concat(first.Files, then.Files) {
		switch before := net[file.Path]; {
		case before == "added" && file.Change == "deleted":
			delete(net, file.Path)
		case before == "deleted":
			net[file.Path] = "modified"
		case before != "added":
			net[file.Path] = file.Change
		}
	}
	sum := helper.Changes{More: first.More + then.More, Git: slices.Compact(slices.Sorted(slices.Values(slices.Concat(first.Git, then.Git))))}
	for _, path := range slices.Sorted(maps.Keys(net)) {
		sum.Files = append(sum.Files, helper.Change{Path: path, Change: net[path]})
	}
	return sum
}
