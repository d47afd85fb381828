package hosting

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/internal/apitypes"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/id"
	"github.com/berth/berth/internal/rpc"
	"github.com/berth/berth/internal/size"
)

// maxUsers bounds the requests that wait for one session.
const maxUsers = 64

var errBusy = fault.Conflict.Errorf("the session has a task: wait for it to finish, or cancel it")

// Execute runs a script, and returns its result. Cancelling ctx cancels the
// script, unless there is a request, whose repetition gets the result.
func (s *Service) Execute(ctx context.Context, ref Ref, script apitypes.Script, request string) (*coordinator.ScriptResult, error) {
	if _, err := s.visible(ctx, ref); err != nil {
		return nil, err
	}
	bytes := len(script.Script)
	for name, text := range script.Text {
		bytes += len(name) + len(text)
	}
	switch limit := s.config.Settings.Limits.Script; {
	case strings.TrimSpace(script.Script) == "":
		return nil, fault.Invalid.Errorf("the script is empty")
	case int64(bytes) > limit:
		return nil, fault.TooLarge.Errorf("the script and its text are over %s together (--script-limit)", size.Format(limit))
	}
	job := id.New()
	if request != "" {
		job = requestedJob + request
	}
	return executeScript.do(ctx, s, ref, execution{job, script})
}

type execution struct {
	Job    string          `json:"job"`
	Script apitypes.Script `json:"script"`
}

var executeScript = operation[execution, *coordinator.ScriptResult]{"execute", (*session).execute}

func (h *session) execute(ctx context.Context, e execution) (*coordinator.ScriptResult, error) {
	cancels := h.cancelCount()
	if _, done := h.log.resultOf(e.Job); !done {
		if err := h.admit(ctx); err != nil {
			return nil, err
		}
		defer func() { <-h.turn }()
	}
	if seq, done := h.log.resultOf(e.Job); done {
		return h.storedResult(ctx, seq)
	}
	if err := h.checkScript(ctx); err != nil {
		return nil, err
	}

	// A script that has no sandbox is refused, rather than logged as failed.
	if err := h.sandbox.start(ctx); err != nil {
		return nil, err
	}
	agent, err := h.scriptAgent()
	if err != nil {
		return nil, err
	}
	if err := h.reportLoss(ctx); err != nil {
		return nil, err
	}
	running, cancel := context.WithCancel(h.life)
	defer cancel()
	if !strings.HasPrefix(e.Job, requestedJob) {
		defer context.AfterFunc(ctx, cancel)()
	}
	h.setWork(work{agent: agent, cancel: cancel, job: e.Job})
	defer h.setWork(work{})
	if h.cancelCount() != cancels { // while it waited
		cancel()
	}

	last, err := h.broadcast(agent.Exec(running, e.Script.Script, e.Script.Text))
	if result, ok := last.(*coordinator.ScriptResult); ok {
		return result, nil
	}
	return nil, errors.Join(errors.New("the script has no result"), err)
}

func (h *session) cancelCount() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.cancels
}

// scripting reports whether a script runs outside a task.
func (h *session) scripting() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.work.cancel != nil && !h.work.isTask
}

func (h *session) checkScript(ctx context.Context) error {
	s := h.service
	tenant, err := s.tenant(ctx, h.ref.Tenant)
	if err != nil {
		return err
	}
	s.recountWork(ctx, tenant, h.ref)
	r, _ := h.record()
	return cmp.Or(s.checkGrowth(tenant, &r), s.checkWork(tenant, h.ref), s.checkShare(tenant.ID))
}

// admit takes the turn for something other than a task, unless there is one.
func (h *session) admit(ctx context.Context) error {
	_, _ = h.awaitRecord(ctx, rpc.None{})
	r, _ := h.record()
	h.mu.Lock()
	users := h.users
	h.mu.Unlock()
	switch {
	case r.busy():
		return errBusy
	case h.service.draining():
		return errDraining
	case users > maxUsers:
		return fault.Exhausted.Errorf("%d requests are waiting for this session", maxUsers).After(time.Second)
	}
	return h.takeTurn(ctx)
}

func (h *session) storedResult(ctx context.Context, seq uint64) (*coordinator.ScriptResult, error) {
	entry, _, err := h.service.events.Read(h.ref.Session, seq-1).Next(ctx)
	if err != nil {
		return nil, err
	}
	event, err := coordinator.UnmarshalEvent(entry.JSON)
	if result, ok := event.(*coordinator.ScriptResult); ok {
		return result, nil
	}
	return nil, errors.Join(fmt.Errorf("event %d is not the script's result", seq), err)
}
