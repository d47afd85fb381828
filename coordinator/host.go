package coordinator

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/berth/berth/coordinator/internal/prompt"
	"github.com/berth/berth/internal/helper"
	"github.com/berth/berth/internal/plain"
	"github.com/berth/berth/internal/size"
)

// A script chooses what these helpers do, so they bound it.
const (
	maxSummary  = 64 * size.KiB
	maxProgress = size.MiB
	maxWrites   = 32 * size.MiB
	maxPushes   = 1000
	maxCalls    = 64 // slow ones at once
)

var errScriptEnded = errors.New("the script has ended")

// A host serves one job's calls to the helpers that run in the coordinator.
// Quick helpers run in the order they are called, on the task's goroutine. Slow
// ones have their own, and share only what mu guards.
type host struct {
	*task
	job      string
	handlers map[string]func(context.Context, Call)

	denied, asked []string

	completion *string // the summary that taskComplete was given
	todoWrites int

	slots chan struct{}
	slow  sync.WaitGroup

	mu       sync.Mutex
	ended    bool
	shown    int // bytes of progress
	written  int // bytes that decisions and approvals have added to the log
	grants   map[grant]int
	cleanups map[string]cleanup // by action
	embedded embedded
}

// A handler takes a call's unchecked arguments, and returns its value as JSON.
type handler func(ctx context.Context, args json.RawMessage) (json.RawMessage, error)

func newHost(t *task, job string) *host {
	h := &host{
		task: t, job: job, handlers: map[string]func(context.Context, Call){},
		slots: make(chan struct{}, maxCalls), cleanups: map[string]cleanup{}, grants: map[grant]int{},
	}
	serve(h, helper.ListTodos, h.listTodos)
	serve(h, helper.AddTodo, h.addTodo)
	serve(h, helper.UpdateTodo, h.updateTodo)
	serve(h, helper.ClearTodos, h.clearTodos)
	serve(h, helper.TaskComplete, h.taskComplete)
	serve(h, helper.ProposePatch, h.proposePatch)
	serve(h, helper.Resolve, h.resolve)
	h.serveSlow(helper.Delegate.Name, typed(helper.Delegate, t.delegate))
	h.serveStarted(helper.Approve.Name, h.requestApproval)
	h.serveEmbed()
	for name, tool := range t.tools.byName {
		h.serveSlow(name, func(ctx context.Context, args json.RawMessage) (json.RawMessage, error) {
			if h.pushed() >= maxPushes {
				return nil, fmt.Errorf("this script has left %d clean-ups and decisions; go on in another", maxPushes)
			}
			return tool.call(ctx, &ToolHost{host: h, tool: tool}, args)
		})
	}
	h.applyPolicy()
	return h
}

// applyPolicy takes away what the agent may not call.
func (h *host) applyPolicy() {
	h.denied = helper.Private()
	for _, decl := range h.helpers {
		if !h.policy.Allows(decl.Name) {
			h.denied = append(h.denied, decl.Name)
			delete(h.handlers, decl.Name)
		} else if h.policy.Asks(decl.Name) {
			h.asked = append(h.asked, decl.Name)
		}
	}
	if !h.policy.Allows(helper.ApplyPatch.Name) {
		delete(h.handlers, helper.ProposePatch.Name)
	}
}

// spend counts what a script makes the log store.
func (h *host) spend(bytes int) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.written += max(bytes, 32*size.KiB); h.written > maxWrites {
		return fmt.Errorf("this script has put too much up for decision (%s); go on in another", size.Format(maxWrites))
	}
	return nil
}

// typed implements a declared helper with f.
func typed[A, R any](decl helper.Helper[A, R], f func(context.Context, A) (R, error)) handler {
	return func(ctx context.Context, raw json.RawMessage) (json.RawMessage, error) {
		args, err := decl.Parse(raw)
		if err != nil {
			return nil, err
		}
		result, err := f(ctx, args)
		if _, void := any(result).(struct{}); void || err != nil {
			return nil, err
		}
		return json.Marshal(result)
	}
}

// serve adds a quick helper.
func serve[A, R any](h *host, decl helper.Helper[A, R], f func(context.Context, A) (R, error)) {
	handle := typed(decl, f)
	h.handlers[decl.Name] = func(ctx context.Context, call Call) { call.Reply(handle(ctx, call.Args)) }
}

// serveSlow adds a helper that returns soon after its context ends.
func (h *host) serveSlow(name string, handle handler) {
	h.serveStarted(name, func(json.RawMessage) handler { return handle })
}

// serveStarted adds a helper whose start is quick, and gives its slow part.
func (h *host) serveStarted(name string, start func(args json.RawMessage) handler) {
	h.handlers[name] = func(ctx context.Context, call Call) {
		select {
		case h.slots <- struct{}{}:
			handle := start(call.Args)
			h.slow.Go(func() {
				value, err := handle(ctx, call.Args)
				<-h.slots
				call.Reply(value, err)
			})
		default:
			call.Reply(nil, errors.New("too many calls at once"))
		}
	}
}

// attach gives a job its id, and its way back to this host.
func (h *host) attach(job Job) Job {
	job.ID, job.Helpers, job.Denied, job.Asked = h.job, slices.Sorted(maps.Keys(h.handlers)), h.denied, h.asked
	job.Call, job.Egress = h.call, h.recordEgress
	job.Output = func(text string) { h.show(&OutputDelta{Job: h.job, Text: text}) }
	return job
}

func (h *host) call(ctx context.Context, call Call) {
	switch handle, ok := h.handlers[call.Helper]; {
	case !ok:
		call.Reply(nil, errors.New("there is no such helper"))
	case ctx.Err() != nil:
		call.Reply(nil, errScriptEnded)
	case !h.approved(call):
		call.Reply(nil, errors.New("the call was not approved"))
	default:
		handle(ctx, call)
	}
}

// settle ends the job, and records its result as the answer to the model's call, if any.
func (h *host) settle(ctx context.Context, call string, result Result) {
	h.end(ctx)
	if h.completion != nil && result.Status == StatusOK {
		h.summary = h.completion
	}
	if len(h.decisions()) > 0 {
		h.summary = nil // the decision came after taskComplete
	}
	if call != "" && result.Output == "" {
		result.Output = prompt.NoOutput
	}
	h.record(&ScriptResult{Job: h.job, Call: call, Result: result})
}

// end is the checkpoint that owns the script's clean-ups. After a cancel it
// takes the decisions too, so that the whole stack unwinds in one order.
func (h *host) end(ctx context.Context) {
	h.slow.Wait()
	h.mu.Lock()
	h.ended = true
	h.mu.Unlock()
	h.reportEmbedding(0)

	owned := isCleanup
	if ctx.Err() != nil {
		owned = everyAction
	}
	h.troubles = append(h.troubles, h.unwind(owned, h.cleanups)...)
}

func (h *host) pushed() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.cleanups)
}

// progress adds to the script's live output.
func (h *host) progress(text string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if text = plain.Head(plain.Text(text), maxProgress-h.shown); text != "" && !h.ended {
		h.shown += len(text)
		h.show(&OutputDelta{Job: h.job, Text: text})
	}
}

func (h *host) taskComplete(_ context.Context, args helper.TaskCompleteArgs) (helper.None, error) {
	if len(args.Summary) > maxSummary {
		return helper.None{}, fmt.Errorf("the summary is over %s; write a shorter one", size.Format(maxSummary))
	}
	if pending := h.decisions(); len(pending) > 0 {
		return helper.None{}, fmt.Errorf("refused while actions are pending: %s. Apply or discard each with resolve first", labels(pending))
	}
	h.completion = &args.Summary
	return helper.None{}, nil
}
