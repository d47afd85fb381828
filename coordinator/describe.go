package coordinator

import (
	"slices"

	"github.com/berth/berth/coordinator/internal/policy"
	"github.com/berth/berth/coordinator/internal/prompt"
	"github.com/berth/berth/internal/helper"
)

// Describe returns the manual of [Agent.Exec] for a client that has a model of
// its own: the rules for scripts, and the helpers' TypeScript declarations. It
// includes opts.Tools, and leaves out what opts.Deny lists and what needs a
// model or a task.
func Describe(opts Options) (string, error) {
	tools, err := newToolbox(opts.Tools)
	if err != nil {
		return "", err
	}
	helpers := append(helper.Builtin(), tools.decls...)
	rules, err := policy.New(opts.Deny, opts.Ask, helpers)
	if err != nil {
		return "", err
	}
	return prompt.Manual(slices.DeleteFunc(helpers, func(d *helper.Decl) bool {
		return d == helper.Delegate.Decl || d == helper.TaskComplete.Decl || !rules.Allows(d.Name)
	})), nil
}
