package coordinator

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/coordinator/internal/partial"
	"github.com/berth/berth/coordinator/internal/prompt"
	"github.com/berth/berth/provider"
)

const (
	maxBackoff = 30 * time.Second

	// maxRetryAfter is the longest that a task waits because a service says so.
	maxRetryAfter = 15 * time.Minute
)

// ask gets the model's next message, and records it. This is the one place
// that decides to try again.
func (t *task) ask(ctx context.Context) (provider.Reply, error) {
	request := provider.Request{
		System:   t.system,
		Messages: slices.Clip(t.journal.now().messages),
		Tools:    []provider.Tool{prompt.Tool()},
	}
	for attempt := 1; ctx.Err() == nil; attempt++ {
		reply, err := t.model.Complete(ctx, request, t.showDeltas())
		if err == nil {
			t.recordReply(reply)
			return reply, nil
		}
		wait, final := t.retryWait(err, attempt)
		if final != nil {
			return provider.Reply{}, final
		}
		t.out.record(&Retry{Error: err.Error(), Attempt: attempt, WaitMS: wait.Milliseconds()})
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
	scripts := map[int]*partial.Field{}
	return func(d provider.Delta) {
		switch d.Kind {
		case provider.DeltaText:
			t.out.show(&TextDelta{Text: d.Text})
		case provider.DeltaReasoning:
			t.out.show(&ReasoningDelta{Text: d.Text})
		case provider.DeltaArguments:
			if scripts[d.Call] == nil {
				scripts[d.Call] = partial.NewField("script")
			}
			if text := scripts[d.Call].Write(d.Text); text != "" {
				t.out.show(&ScriptDelta{Text: text})
			}
		}
	}
}

func (t *task) recordReply(reply provider.Reply) {
	reply.Message.Role = provider.RoleAssistant
	t.out.record(&ModelTurn{Message: cloneMessage(reply.Message)})
	if strings.TrimSpace(reply.Message.Text) != "" {
		t.out.record(&AgentMessage{Text: reply.Message.Text})
	}
	t.out.record(&Usage{Usage: reply.Usage})
}
