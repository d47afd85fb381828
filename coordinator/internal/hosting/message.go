package hosting

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plain"
	"github.com/berth/berth/internal/rpc"
)

const maxTitle = 120

// errUnchanged leaves a record as it is.
var errUnchanged = errors.New("nothing to change")

// Message starts a task, or steers the one that runs. Once it returns, the
// message outlives any crash.
func (s *Service) Message(ctx context.Context, ref Ref, text, request string) error {
	r, err := s.visible(ctx, ref)
	if err != nil {
		return err
	} else if strings.TrimSpace(text) == "" {
		return fault.Invalid.Errorf("the message is empty")
	}
	tenant, err := s.tenant(ctx, ref.Tenant)
	if err != nil {
		return err
	}
	if _, err := s.model(tenant, r.Model); err != nil {
		return err
	}
	if err := s.checkGrowth(tenant, &r); err != nil {
		return err
	}
	title := plain.Line(plain.Head(strings.TrimSpace(text), maxTitle))
	if strings.HasPrefix(strings.TrimSpace(text), "/") {
		if text, err = expandCommand.do(ctx, s, ref, text); err != nil {
			return err
		}
	}

	if !r.busy() {
		s.recountWork(ctx, tenant, ref)
	}
	defer s.lockQuotas(tenant)()
	r, err = s.update(ctx, ref, func(r *record) error {
		switch {
		case r.Mail.has(request):
			return errUnchanged
		case r.busy():
		case s.draining():
			return errDraining
		default:
			if err := s.checkTasks(tenant, ref); err != nil {
				return err
			}
		}
		if r.Updated = time.Now().UTC(); r.Title == "" {
			r.Title = title
		}
		return r.Mail.post(text, request)
	})
	if err != nil {
		return ignore(err, errUnchanged)
	}
	s.tend(ref, &r)
	return nil
}

// Cancel stops the session's task, or else its scripts. It doesn't wait for that.
func (s *Service) Cancel(ctx context.Context, ref Ref) error {
	var owner string
	_, err := s.update(ctx, ref, func(r *record) error {
		if owner = r.Owner; !r.busy() {
			return errUnchanged
		}
		r.Mail.cancel()
		return nil
	})
	// A task may be waiting for a script to end.
	if err = ignore(err, errUnchanged); err == nil && owner != "" {
		_, err = cancelScript.do(ctx, s, ref, rpc.None{})
	}
	return ignore(err, errDraining)
}

// Approve answers a request for approval.
func (s *Service) Approve(ctx context.Context, ref Ref, approval string, allow bool) error {
	_, err := answerApproval.do(ctx, s, ref, answer{approval, allow})
	return err
}

type answer struct {
	Approval string `json:"approval"`
	Allow    bool   `json:"allow"`
}

var (
	expandCommand  = operation[string, string]{"expand", (*session).expand}
	cancelScript   = operation[rpc.None, rpc.None]{"cancel", (*session).cancelScript}
	answerApproval = operation[answer, rpc.None]{"approve", (*session).approve}
	awaitRecord    = operation[rpc.None, rpc.None]{"settle", (*session).awaitRecord}
)

func (h *session) expand(ctx context.Context, text string) (string, error) {
	found, err := h.catalog(ctx)
	if err != nil {
		return "", err
	}
	if text, err = found.Expand(text); err != nil {
		return "", fault.Invalid.Errorf("%v", err)
	}
	return text, nil
}

func (h *session) cancelScript(context.Context, rpc.None) (rpc.None, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.cancels++; h.work.cancel != nil && !h.work.isTask {
		h.work.cancel()
	}
	return rpc.None{}, nil
}

func (h *session) approve(_ context.Context, a answer) (rpc.None, error) {
	h.mu.Lock()
	agent := h.work.agent
	h.mu.Unlock()
	if agent == nil || errors.Is(agent.Approve(a.Approval, a.Allow), coordinator.ErrNoApproval) {
		return rpc.None{}, fault.NotFound.Errorf("no approval %.64q is waiting", a.Approval)
	}
	return rpc.None{}, nil
}

// awaitRecord returns once the record is not behind the log.
func (h *session) awaitRecord(context.Context, rpc.None) (rpc.None, error) {
	h.settling.Lock()
	defer h.settling.Unlock()
	return rpc.None{}, nil
}

// visible returns the record of a session that its tenant can see.
func (s *Service) visible(ctx context.Context, ref Ref) (record, error) {
	r, err := s.peek(ctx, ref)
	if err == nil && r.Cloning {
		r, err = s.read(ctx, ref)
	}
	if err == nil && r.Cloning {
		err = ref.notFound()
	}
	return r, err
}

func ignore(err, harmless error) error {
	if errors.Is(err, harmless) {
		return nil
	}
	return err
}
