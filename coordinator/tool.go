package coordinator

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/berth/berth/bus"
	"github.com/berth/berth/bus/helper"
	"github.com/berth/berth/coordinator/internal/prompt"
	"github.com/berth/berth/internal/id"
	"github.com/berth/berth/provider"
)

// toolArgs are the arguments of the execute tool.
type toolArgs struct {
	Script string            `json:"script"`
	Text   map[string]string `json:"text"`
}

// runCalls answers a reply's calls in order, and reports whether any succeeded.
func (t *task) runCalls(ctx context.Context, reply provider.Reply) (succeeded bool, err error) {
	calls := reply.Message.Calls
	for i, call := range calls {
		if ctx.Err() != nil {
			return false, ctx.Err()
		}
		args, err := parseCall(call)
		if reply.Cut && i == len(calls)-1 {
			err = errors.New(prompt.CallCut)
		}
		if err != nil {
			t.record(&CallRefused{Call: call.ID, Error: "Not run: " + err.Error()})
			t.summary = nil
			continue
		}
		status, err := t.execute(ctx, id.New(), call.ID, args)
		if err != nil {
			return false, err
		}
		if status == StatusOK {
			succeeded = true
		} else {
			t.summary = nil // the model must see a failure that follows taskComplete
		}
	}
	return succeeded, ctx.Err()
}

func parseCall(call provider.Call) (toolArgs, error) {
	const shape = `{"script": string, "text"?: {[name]: string}}`
	var args toolArgs
	if call.Name != prompt.ToolName {
		return args, fmt.Errorf("there is no tool %.64q. The only tool is %s: call helpers from its script", call.Name, prompt.ToolName)
	}
	err := json.Unmarshal([]byte(call.Arguments), &args)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return args, fmt.Errorf("the arguments have a misplaced %s. They must be %s", mismatch.Value, shape)
	}
	switch {
	case err != nil:
		return args, fmt.Errorf("the arguments are not valid JSON (%w). They must be %s", err, shape)
	case strings.TrimSpace(args.Script) == "":
		return args, fmt.Errorf(`"script" is missing or empty. The arguments must be %s`, shape)
	}
	return args, nil
}

// execute runs a script between its two events. The call is "" for a script
// that the model didn't ask for.
func (t *task) execute(ctx context.Context, job, call string, args toolArgs) (Status, error) {
	t.record(&ScriptStart{Job: job, Call: call, Script: args.Script, Text: maps.Clone(args.Text)})
	if err := t.out.failure(); err != nil {
		return "", err
	}
	return t.await(ctx, call, Job{ID: job, Script: args.Script, Text: args.Text})
}

// await serves a job's helpers until it ends, and records its result.
func (t *task) await(ctx context.Context, call string, job Job) (Status, error) {
	host := newHost(t, job.ID)
	job.Output = func(text string) { t.show(&OutputDelta{Job: job.ID, Text: text}) }
	job.Egress = t.recordEgress
	job.Helpers, job.Call, job.Denied, job.Asked = host.names(), host.call, host.denied, host.asked
	result, err := t.executor.Execute(ctx, job)
	host.end(ctx)
	switch {
	case err != nil && job.Adopt:
		result = Result{Status: StatusInterrupted, Output: fmt.Sprintf("[The script may have run in part, and its result is lost: %v]\n", err)}
	case err != nil:
		result = Result{Status: StatusError, Output: fmt.Sprintf("[The script did not start: %v]\n", err)}
	case host.summary != nil && result.Status == StatusOK:
		t.summary = host.summary
	}
	if len(t.decisions()) > 0 {
		t.summary = nil // the decision came after taskComplete
	}
	if call != "" && result.Output == "" {
		result.Output = prompt.NoOutput
	}
	t.record(&ScriptResult{Job: job.ID, Call: call, Result: result})
	return result.Status, err
}

func (t *task) recordEgress(report bus.Egress) { t.record(&Egress{Egress: report}) }

// systemPrompt tells the agent of what it may use, and of nothing else.
func (t *task) systemPrompt() string {
	settings := prompt.Settings{
		Conversation: t.opts.Conversation, Subagent: t.number != mainAgent,
		Extra: t.opts.System, Role: t.definition.Prompt, Instructions: t.instructions,
	}
	mayDelegate := t.policy.Allows(helper.Delegate.Name) && t.depth < t.opts.MaxDepth
	for _, decl := range t.helpers {
		if t.policy.Allows(decl.Name) && (decl != helper.Delegate.Decl || mayDelegate) {
			settings.Helpers = append(settings.Helpers, decl)
		}
	}
	if mayDelegate {
		for _, d := range t.definitions() {
			settings.Agents = append(settings.Agents, prompt.Agent{Name: d.Name, Description: d.Description})
		}
	}
	return prompt.System(settings)
}
