package coordinator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/berth/berth/internal/helper"
	"github.com/berth/berth/internal/size"
	"github.com/berth/berth/provider"
)

// A Definition is a kind of subagent, which delegate can start by name. It can
// only narrow what its parent may do.
type Definition struct {
	Name        string
	Description string // tells the parent when to use it
	Prompt      string // is added to its system prompt

	// Model names its model, for [Options].Models. Empty means the default.
	Model string

	// Tools lists the helpers that it may call: by name, by namespace, such as
	// "mcp.server", or "*". Nil means all of its parent's. It always has
	// taskComplete, resolve, sleep and the todos, unless its parent doesn't.
	Tools []string

	// Spawns lists the definitions that it may start, or "*". Nil means all
	// that its parent may. It needs delegate among its Tools to start any.
	Spawns []string
}

const (
	maxTaskText = 256 * size.KiB

	// generalAgent is the definition that delegate means when it names none.
	// It need not exist.
	generalAgent = "task"
)

// delegate runs a subagent until it is done, or the calling script ends.
func (t *task) delegate(ctx context.Context, args helper.DelegateArgs) (string, error) {
	child, err := t.newSubagent(args)
	if err != nil {
		return "", err
	}
	// A parent does nothing while its script runs, so one child borrows its slot.
	// Each subagent can thus always run a child, and the limit can't deadlock.
	select {
	case t.ownSlot <- struct{}{}:
		defer func() { <-t.ownSlot }()
	default:
		select {
		case t.ownSlot <- struct{}{}:
			defer func() { <-t.ownSlot }()
		case t.subagentSlots <- struct{}{}:
			defer func() { <-t.subagentSlots }()
		case <-ctx.Done():
		}
	}
	if err := cmp.Or(ctx.Err(), t.checkBudget()); err != nil {
		return "", err
	}

	child.number = t.journal.newAgent()
	child.record(&SubagentStart{Parent: t.number, Name: child.definition.Name, Task: args.Task, Model: child.model.Info().Model})
	summary, err := child.loop(ctx)
	end, err := conclude(ctx, summary, err)
	child.refuseUnanswered()
	child.unwind(everyAction, nil)
	child.record(&SubagentComplete{Status: end.Status, Summary: end.Summary, Error: end.Error})
	if err != nil {
		return "", fmt.Errorf("the subagent did not finish, and its changes so far remain: %w", err)
	}
	return summary, nil
}

func (t *task) newSubagent(args helper.DelegateArgs) (*task, error) {
	switch {
	case t.depth >= t.opts.MaxDepth:
		return nil, fmt.Errorf("subagents nest %d deep at most (--max-depth); do this yourself", t.opts.MaxDepth)
	case strings.TrimSpace(args.Task) == "" || len(args.Task) > maxTaskText:
		return nil, fmt.Errorf("the task must be 1 byte to %s; put long material in a file", size.Format(maxTaskText))
	}
	definition, err := t.findDefinition(args.Agent)
	if err != nil {
		return nil, err
	}
	model, err := t.modelFor(definition)
	if err != nil {
		return nil, err
	}
	return &task{
		taskGroup: t.taskGroup, depth: t.depth + 1, definition: definition, model: model,
		policy:  t.policy.Narrow(definition.Tools, definition.Spawns),
		ownSlot: make(chan struct{}, 1), window: t.opts.ContextWindow,
	}, nil
}

// definitions returns those that this agent may start.
func (t *task) definitions() []Definition {
	return slices.DeleteFunc(slices.Clone(t.opts.Agents), func(d Definition) bool { return !t.policy.MayStart(d.Name) })
}

func (t *task) findDefinition(name string) (Definition, error) {
	name = cmp.Or(name, generalAgent)
	var names []string
	for _, definition := range t.definitions() {
		if strings.EqualFold(definition.Name, name) {
			return definition, nil
		}
		names = append(names, definition.Name)
	}
	if name == generalAgent && t.policy.MayStart(name) {
		return Definition{}, nil
	}
	return Definition{}, fmt.Errorf("there is no agent %.64q that you may start; there are: %s",
		name, cmp.Or(strings.Join(names, ", "), "none"))
}

func (t *task) modelFor(definition Definition) (provider.Provider, error) {
	switch {
	case definition.Model != "" && t.opts.Models != nil:
		return t.opts.Models(definition.Model)
	case t.opts.SubagentModel != nil:
		return t.opts.SubagentModel, nil
	case t.Agent.model == nil:
		return nil, errors.New("there is no model here to run a subagent on")
	}
	return t.Agent.model, nil
}
