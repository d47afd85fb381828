package coordinator

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/coordinator/internal/prompt"
	"github.com/berth/berth/provider"
)

const (
	maxBackoff = 30 * time.Second

	// maxRetryAfter is the longest that a task waits because a service says so.
	maxRetryAfter = 15 * time.Minute
)

// ask gets the model's next message, and records it. It compacts the history
// before that fills the window, and again if the model refuses it all the same.
func (t *task) ask(ctx context.Context) (provider.Reply, error) {
	if err := t.compactIfFull(ctx); err != nil {
		return provider.Reply{}, err
	}
	for overflows := 0; ; overflows++ {
		reply, err := t.complete(ctx, provider.Request{
			System:   t.system,
			Messages: slices.Clip(t.state().messages),
			Tools:    []provider.Tool{prompt.Tool()},
			CacheKey: fmt.Sprintf("%s-%d", t.journal.session, t.number),
		}, t.showDeltas)
		if err == nil {
			t.recordReply(reply)
		}
		if !isOverflow(err) || overflows == maxOverflows {
			return reply, err
		}
		// The real window is smaller than was said.
		t.window = max(min(t.window, t.requestTokens()), t.window-t.historyBudget()+minHistoryTokens)
		if compactErr := t.compact(ctx, t.historyBudget()/2>>overflows); compactErr != nil {
			return reply, fmt.Errorf("%w; %w", err, compactErr)
		}
	}
}

// complete makes one request. It is the one place that decides to try again.
// Unless newStream is nil, each attempt gets a stream from it.
func (t *task) complete(ctx context.Context, request provider.Request, newStream func() func(provider.Delta)) (provider.Reply, error) {
	if err := t.checkBudget(); err != nil {
		return provider.Reply{}, err
	}
	for attempt := 1; ctx.Err() == nil; attempt++ {
		var stream func(provider.Delta)
		if newStream != nil {
			stream = newStream()
		}
		reply, err := t.model.Complete(ctx, request, stream)
		if err == nil {
			t.spendTokens(request, reply)
			return reply, nil
		}
		wait, final := t.retryWait(err, attempt)
		if final != nil {
			return provider.Reply{}, final
		}
		t.record(&Retry{Error: err.Error(), Attempt: attempt, WaitMS: wait.Milliseconds()})
		select {
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
	return provider.Reply{}, ctx.Err()
}

// retryWait returns how long to wait after a failed attempt, or the error to
// give up with.
func (t *task) retryWait(err error, attempt int) (time.Duration, error) {
	failure, ok := errors.AsType[*provider.Error](err)
	switch {
	case !ok || !failure.Temporary:
		return 0, err
	case attempt >= t.opts.MaxAttempts:
		return 0, fmt.Errorf("gave up after attempt %d (--max-attempts): %w", attempt, err)
	case failure.RetryAfter > maxRetryAfter:
		return 0, fmt.Errorf("the model's service asks to wait %s, so resume the session then: %w", failure.RetryAfter.Round(time.Second), err)
	case failure.RetryAfter > 0:
		return failure.RetryAfter, nil
	}
	wait := t.opts.RetryWait
	for i := 1; i < attempt && wait < maxBackoff; i++ {
		wait = min(2*wait, maxBackoff)
	}
	// The jitter spreads out sessions that failed together.
	return wait - rand.N(wait/4+1), nil
}

// showDeltas returns the stream function for one attempt.
func (t *task) showDeltas() func(provider.Delta) {
	scripts := map[int]*partialField{}
	return func(d provider.Delta) {
		switch d.Kind {
		case provider.DeltaText:
			t.show(&TextDelta{Text: d.Text})
		case provider.DeltaReasoning:
			t.show(&ReasoningDelta{Text: d.Text})
		case provider.DeltaArguments:
			if scripts[d.Call] == nil {
				scripts[d.Call] = newPartialField("script")
			}
			if text := scripts[d.Call].Write(d.Text); text != "" {
				t.show(&ScriptDelta{Text: text})
			}
		}
	}
}

func (t *task) recordReply(reply provider.Reply) {
	reply.Message.Role = provider.RoleAssistant
	t.record(&ModelTurn{Message: cloneMessage(reply.Message)})
	if strings.TrimSpace(reply.Message.Text) != "" {
		t.record(&AgentMessage{Text: reply.Message.Text})
	}
	t.record(&Usage{Usage: reply.Usage})
}

// spendTokens counts a reply toward the budget, by estimate where the service
// reports nothing.
func (t *task) spendTokens(request provider.Request, reply provider.Reply) {
	used := reply.Usage.InputTokens + reply.Usage.OutputTokens
	if used <= 0 {
		used = estimateTokens(request.Messages...) + estimateTokens(provider.Message{Text: request.System}, reply.Message)
	}
	t.tokens.Add(int64(used))
}

func (t *task) checkBudget() error {
	if used, budget := t.tokens.Load(), int64(t.opts.TokenBudget); budget > 0 && used >= budget {
		return fmt.Errorf("%w: %d of %d", ErrBudget, used, budget)
	}
	return nil
}
