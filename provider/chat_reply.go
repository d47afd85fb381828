package provider

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"
)

var chatAPI = api{route: "chat/completions", complete: completeChat}

func completeChat(ctx context.Context, a *attempt, stream func(Delta)) (Reply, error) {
	reply := &chatReply{endpoint: &a.endpoint, stream: stream}
	err := a.post(ctx, chatBody(a), reply.handle)
	switch {
	case reply.finished && ctx.Err() == nil:
		// What breaks after the finish reason costs at most the usage.
		return reply.result(), nil
	case err != nil:
		return Reply{}, err
	}
	return Reply{}, a.cutShort(errUnfinished)
}

// A chatReply gathers the events of one attempt into a [Reply].
type chatReply struct {
	endpoint *endpoint
	stream   func(Delta)

	text      strings.Builder
	reasoning chatReasoning
	calls     chatCalls
	usage     Usage
	size      int

	begun    bool // a choice has come
	finished bool // what has come is a whole reply
	cut      bool
}

// handle is the attempt's [eventHandler].
func (r *chatReply) handle(ev event) (progress, error) {
	switch {
	case string(ev.data) == "[DONE]":
		r.finished = r.begun
		return progressDone, nil
	case ev.name == "error":
		return r.fail(r.endpoint.streamError(ev.data))
	case len(ev.data) == 0, ev.name == "ping":
		return progressNone, nil
	}

	var chunk chatChunk
	if err := json.Unmarshal(ev.data, &chunk); err != nil {
		return progressDone, r.endpoint.unreadable(err)
	}
	if isSet(chunk.Error) || chunk.Object == "error" {
		return r.fail(r.endpoint.streamError(ev.data))
	}
	if ev.whole && chunk.Choices == nil {
		return r.fail(r.endpoint.notAnAPI(r.endpoint.quote(string(ev.data))))
	}
	if u := chunk.Usage; u != (chatUsage{}) {
		r.usage = Usage{InputTokens: u.Prompt, OutputTokens: u.Completion, CachedTokens: cmp.Or(u.Details.Cached, u.CacheHit)}
	}
	if len(chunk.Choices) == 0 {
		return progressNone, nil
	}
	// One choice is asked for, so several are parts of the same message.
	for _, choice := range chunk.Choices {
		if err := r.addChoice(choice); err != nil {
			return r.fail(err)
		}
	}
	if r.finished = r.finished || ev.whole; r.finished {
		return progressClosing, nil
	}
	return progressMore, nil
}

// fail voids the reply, even one that had finished.
func (r *chatReply) fail(err error) (progress, error) {
	r.finished = false
	return progressDone, err
}

func (r *chatReply) addChoice(choice chatChoice) error {
	if isSet(choice.Error) {
		return r.endpoint.streamError(choice.Error)
	}
	// In a stream, a message only repeats the deltas before it.
	delta := choice.Delta
	if delta == nil && !r.begun {
		delta = choice.Message
	}
	r.begun = true
	if delta != nil {
		if err := r.addDelta(delta); err != nil {
			return err
		}
	}
	switch reason := strings.ToLower(choice.Finish); reason {
	case "", "null":
		return nil
	case "error", "abort", "network_error", "insufficient_system_resource":
		return r.endpoint.cutShort(fmt.Errorf("finish reason %q", reason))
	case "content_filter":
		return r.endpoint.filtered()
	case "length", "max_tokens", "model_length", "model_context_window_exceeded":
		r.cut = true
	}
	r.finished = true
	return nil
}

func (r *chatReply) addDelta(d *chatDelta) error {
	if r.size += d.size(); r.size > maxReply {
		return tooLarge()
	}
	r.emit(Delta{Kind: DeltaReasoning, Text: r.reasoning.add(d)})
	text := d.text()
	r.text.WriteString(text)
	r.emit(Delta{Kind: DeltaText, Text: text})
	calls := len(r.calls.list)
	for _, piece := range d.ToolCalls {
		delta := r.calls.add(piece)
		if len(r.calls.list) > maxCalls {
			return tooManyCalls()
		}
		r.emit(delta)
	}
	r.finished = r.finished && len(r.calls.list) == calls
	return nil
}

func (r *chatReply) emit(d Delta) {
	if d.Text == "" {
		return
	}
	r.finished = false // some servers send a finish reason after each call
	r.stream(d)
}

func (r *chatReply) result() Reply {
	return Reply{
		Message: Message{
			Role:      RoleAssistant,
			Text:      r.text.String(),
			Reasoning: r.reasoning.shown.String(),
			Calls:     r.calls.result(r.endpoint),
			Replay:    r.endpoint.keepFields(r.reasoning.fields()),
		},
		Usage: r.usage,
		Cut:   r.cut,
	}
}
