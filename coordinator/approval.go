package coordinator

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/berth/berth/internal/helper"
	"github.com/berth/berth/internal/id"
)

// ErrNoApproval is returned for an approval that is not waiting for an answer.
var ErrNoApproval = errors.New("no such approval is waiting")

// Approve answers an [ApprovalRequested]. Only the first answer counts.
func (a *Agent) Approve(id string, allow bool) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	answer, ok := a.waiting[id]
	if !ok {
		return ErrNoApproval
	}
	delete(a.waiting, id)
	answer <- allow
	return nil
}

// A grant is leave for one call with exactly these arguments.
type grant struct {
	helper string
	args   [sha256.Size]byte
}

// requestApproval asks about a call, in the order of the script's calls, and
// returns a handler that waits for the answer.
func (h *host) requestApproval(raw json.RawMessage) handler {
	args, err := helper.Approve.Parse(raw)
	if err == nil && !slices.Contains(h.asked, args.Helper) {
		err = errors.New("that helper needs no approval")
	}
	shown := canonical(args.Args)
	if err == nil {
		err = h.spend(len(shown))
	}
	if err != nil {
		return func(context.Context, json.RawMessage) (json.RawMessage, error) { return nil, err }
	}

	resolved, answer := &ApprovalResolved{ID: id.New()}, make(chan bool, 1)
	if h.opts.Attended {
		h.Agent.mu.Lock()
		h.waiting[resolved.ID] = answer
		h.Agent.mu.Unlock()
	}
	h.record(&ApprovalRequested{ID: resolved.ID, Job: h.job, Helper: args.Helper, Args: shown})
	return func(ctx context.Context, _ json.RawMessage) (json.RawMessage, error) {
		allow, reason := h.awaitAnswer(ctx, resolved.ID, answer)
		resolved.Allow, resolved.Reason = allow, reason
		h.record(resolved)
		if err := h.out.failure(); err != nil {
			return nil, err
		} else if !allow {
			return nil, fmt.Errorf("denied (--ask): %s. Don't try to get around that", cmp.Or(reason, "the user said no"))
		}
		h.mu.Lock()
		defer h.mu.Unlock()
		h.grants[grant{args.Helper, sha256.Sum256([]byte(shown))}]++
		return nil, nil
	}
}

func (h *host) awaitAnswer(ctx context.Context, id string, answer <-chan bool) (allow bool, reason string) {
	if !h.opts.Attended {
		return false, "nobody is there to approve it"
	}
	select {
	case allow := <-answer:
		return allow, ""
	case <-ctx.Done():
		_ = h.Approve(id, false) // forgets it, unless an answer has just come
		return false, errScriptEnded.Error()
	}
}

// approved uses up the grant for a call that needs one. The sandbox asks first,
// but for the coordinator's own helpers it isn't trusted to.
func (h *host) approved(call Call) bool {
	if !slices.Contains(h.asked, call.Helper) {
		return true
	}
	key := grant{call.Helper, sha256.Sum256([]byte(canonical(call.Args)))}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.grants[key] == 0 {
		return false
	}
	h.grants[key]--
	return true
}

// canonical respells JSON without needless escapes or repeated keys, which
// could make a call read as another.
func canonical(data json.RawMessage) string {
	var value any
	dec := json.NewDecoder(bytes.NewReader(data))
	dec.UseNumber()
	var out strings.Builder
	enc := json.NewEncoder(&out)
	enc.SetEscapeHTML(false)
	if dec.Decode(&value) != nil || enc.Encode(value) != nil {
		return string(data)
	}
	return strings.TrimSpace(out.String())
}
