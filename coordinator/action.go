package coordinator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/berth/berth/coordinator/internal/prompt"
	"github.com/berth/berth/internal/helper"
	"github.com/berth/berth/internal/id"
	"github.com/berth/berth/internal/plain"
)

const (
	maxDecisions = 32
	maxLabel     = 200
	maxReason    = 2000

	// unwindTimeout bounds each clean-up and each discard.
	unwindTimeout = 30 * time.Second
)

type cleanup func(context.Context) error

func isCleanup(a ActionPending) bool { return a.Kind == ActionCleanup }
func everyAction(ActionPending) bool { return true }

// decisions returns the pending decisions, newest first.
func (t *task) decisions() []ActionPending {
	pending := slices.DeleteFunc(slices.Clone(t.state().actions), isCleanup)
	slices.Reverse(pending)
	return pending
}

func labels(actions []ActionPending) string {
	var quoted []string
	for _, a := range actions {
		quoted = append(quoted, strconv.Quote(a.Label))
	}
	return strings.Join(quoted, ", ")
}

// remind tells the model what is pending, and which clean-ups failed.
func (t *task) remind() {
	var lines []string
	for _, err := range t.cleanupErrors[:min(len(t.cleanupErrors), maxDecisions)] {
		lines = append(lines, fmt.Sprintf(prompt.CleanupFailed, err))
	}
	if pending := t.decisions(); len(pending) > 0 {
		lines = append(lines, fmt.Sprintf(prompt.Pending, labels(pending)))
	}
	t.cleanupErrors = nil
	if len(lines) > 0 {
		t.record(&Nudge{Text: strings.Join(lines, "\n")})
	}
}

// unwind takes the actions that match owned off the stack, newest first.
// It runs each clean-up and discards each decision, whatever the others do.
func (t *task) unwind(owned func(ActionPending) bool, cleanups map[string]cleanup) (errs []error) {
	for _, action := range slices.Backward(t.state().actions) {
		if !owned(action) {
			continue
		}
		var err error
		resolved := &ActionResolved{ID: action.ID, Label: action.Label}
		switch run := cleanups[action.ID]; {
		case !isCleanup(action):
			resolved.Outcome, resolved.Reason = OutcomeDiscarded, "its agent stopped"
			err = t.discard(action, resolved.Reason)
		case run == nil:
			resolved.Outcome = OutcomeLost
		default:
			resolved.Outcome, err = OutcomeDone, run.guarded()
			if err != nil {
				resolved.Outcome = OutcomeFailed
			}
		}
		if err != nil {
			resolved.Error = plain.Head(err.Error(), maxReason)
			errs = append(errs, fmt.Errorf("%s: %w", action.Label, err))
		}
		t.record(resolved)
	}
	return errs
}

// guarded runs c with a timeout of its own, since the task may have been cancelled.
func (c cleanup) guarded() error {
	_, err := guard(context.Background(), unwindTimeout, func(ctx context.Context) (struct{}, error) { return struct{}{}, c(ctx) })
	return err
}

// discard tells a decision's tool that it won't be applied. A patch has nothing to release.
func (t *task) discard(action ActionPending, reason string) error {
	tool, ok := t.tools.byName[action.Helper]
	if !ok || tool.spec.Resolve == nil {
		return nil
	}
	return cleanup(func(ctx context.Context) error {
		_, err := tool.spec.Resolve(ctx, Decision{Data: action.Data, Reason: reason})
		return err
	}).guarded()
}

func (t *task) apply(ctx context.Context, action ActionPending, reason string) (string, error) {
	if !t.policy.Allows(action.Helper) {
		return "", fmt.Errorf("%s is denied now, so the action can only be discarded", action.Helper)
	}
	if action.Helper == helper.ApplyPatch.Name {
		// A cancel must not leave it unknown whether the patch went in.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), unwindTimeout)
		defer cancel()
		applied, problem, err := query[struct{ Summary, Refusal string }](ctx, t, applyScript, map[string]string{"data": action.Data})
		problem = cmp.Or(problem, applied.Refusal)
		if problem != "" {
			err = errors.New(problem)
		}
		return applied.Summary, err
	}
	tool, ok := t.tools.byName[action.Helper]
	if !ok || tool.spec.Resolve == nil {
		return "", fmt.Errorf("the helper %s is no longer there, so the action can only be discarded", action.Helper)
	}
	return guard(ctx, tool.spec.Timeout, func(ctx context.Context) (string, error) {
		return tool.spec.Resolve(ctx, Decision{Apply: true, Data: action.Data, Reason: reason})
	})
}

// resolve applies or discards the newest pending decision.
func (s *helperServer) resolve(ctx context.Context, args helper.ResolveArgs) (string, error) {
	pending := s.decisions()
	if len(pending) == 0 {
		return "", errors.New("no action is pending")
	}
	action := pending[0]
	resolved := &ActionResolved{ID: action.ID, Label: action.Label, Reason: plain.Head(args.Reason, maxReason)}
	var answer string
	if args.Action == helper.Apply {
		summary, err := s.apply(ctx, action, resolved.Reason)
		if err != nil {
			return "", fmt.Errorf("%w\nThe action %q is still pending", err, action.Label)
		}
		resolved.Outcome, answer = OutcomeApplied, cmp.Or(summary, "Applied: "+action.Label)
	} else {
		resolved.Outcome, answer = OutcomeDiscarded, "Discarded: "+action.Label
		if err := s.discard(action, resolved.Reason); err != nil {
			resolved.Error = plain.Head(err.Error(), maxReason)
			answer += ", with an error: " + resolved.Error
		}
	}
	s.record(resolved)
	return answer, s.out.failure()
}

func (s *helperServer) proposePatch(_ context.Context, preview helper.Preview) (helper.None, error) {
	return helper.None{}, s.push(&ActionPending{
		Kind: ActionDecision, Helper: helper.ApplyPatch.Name, Label: preview.Label, Data: preview.Data,
	}, nil)
}

// push puts an action on the stack. Only a clean-up has a function.
func (s *helperServer) push(action *ActionPending, run cleanup) error {
	action.ID, action.Label = id.New(), plain.Line(plain.Head(action.Label, maxLabel))
	if run == nil {
		if err := s.chargeLog(len(action.Data)); err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended {
		return errScriptEnded
	}
	if run == nil && len(s.decisions()) >= maxDecisions {
		return fmt.Errorf("%d actions are pending already; resolve some first", maxDecisions)
	}
	s.cleanups[action.ID] = run
	s.record(action)
	return s.out.failure()
}
