package provider

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
)

var responsesAPI = api{
	route:    "responses",
	features: featureSummary | featureEncrypted | featureReplay,
	complete: completeResponse,
}

func completeResponse(ctx context.Context, a *attempt, stream func(Delta)) (Reply, error) {
	reply := &responseReply{endpoint: &a.endpoint, output: responseOutput{stream: stream}}
	if err := a.post(ctx, responsesBody(a), reply.handle); err != nil {
		return Reply{}, err
	}
	if !reply.finished {
		return Reply{}, a.cutShort(errUnfinished)
	}
	message := reply.output.message()
	message.Replay = a.writeReplay(replay{Items: reply.output.layout()})
	return Reply{Message: message, Usage: reply.usage, Cut: reply.cut}, nil
}

// A responseEvent has the fields of all the events that matter here. Unlike the
// SDK's union, it tells a missing index from 0, and doesn't accept broken JSON.
type responseEvent struct {
	Type     string          `json:"type"`
	ItemID   string          `json:"item_id"`
	Index    json.RawMessage `json:"output_index"`
	Part     int             `json:"summary_index"`
	Delta    json.RawMessage `json:"delta"`
	Item     json.RawMessage `json:"item"`
	Response response        `json:"response"`
	Error    json.RawMessage `json:"error"`
}

type response struct {
	Status     string            `json:"status"`
	Output     []json.RawMessage `json:"output"`
	Error      json.RawMessage   `json:"error"`
	Incomplete struct {
		Reason string `json:"reason"`
	} `json:"incomplete_details"`
	Usage struct {
		Input   int `json:"input_tokens"`
		Output  int `json:"output_tokens"`
		Details struct {
			Cached int `json:"cached_tokens"`
		} `json:"input_tokens_details"`
	} `json:"usage"`
}

// A responseReply gathers the events of one attempt.
type responseReply struct {
	endpoint *endpoint
	output   responseOutput
	usage    Usage
	finished bool
	cut      bool
}

// handle is the attempt's [eventHandler].
func (r *responseReply) handle(ev event) (progress, error) {
	switch {
	case string(ev.data) == "[DONE]":
		return progressDone, nil
	case ev.name == "error":
		return progressDone, r.endpoint.streamError(ev.data)
	case len(ev.data) == 0, ev.name == "ping":
		return progressNone, nil
	case ev.whole:
		return progressDone, r.handleWhole(ev.data)
	}
	var e responseEvent
	if err := json.Unmarshal(ev.data, &e); err != nil {
		return progressDone, r.endpoint.unreadable(err)
	}
	kind := cmp.Or(e.Type, ev.name)
	if kind == "error" || isSet(e.Error) {
		return progressDone, r.endpoint.streamError(ev.data)
	}

	index := jsonText(e.Index)
	extend := func(itemType string) (progress, error) {
		return progressMore, r.output.extend(itemType, e.ItemID, index, e.Part, jsonText(e.Delta))
	}
	switch kind {
	case "response.output_text.delta", "response.refusal.delta":
		return extend(itemMessage)
	case "response.reasoning_summary_text.delta", "response.reasoning_text.delta":
		return extend(itemReasoning)
	case "response.function_call_arguments.delta":
		return extend(itemCall)
	case "response.output_item.added":
		return progressMore, r.addItem(e.Item, index, r.output.begin)
	case "response.output_item.done":
		return progressMore, r.addItem(e.Item, index, r.output.end)
	case "response.completed", "response.incomplete", "response.failed":
		e.Response.Status = cmp.Or(e.Response.Status, kind[len("response."):])
		return progressDone, r.finish(e.Response)
	}
	return progressNone, nil
}

func (r *responseReply) handleWhole(data []byte) error {
	var whole response
	if err := json.Unmarshal(data, &whole); err != nil {
		return r.endpoint.unreadable(err)
	}
	if whole.Output == nil && !isSet(whole.Error) {
		return r.endpoint.notAnAPI(r.endpoint.quote(string(data)))
	}
	return r.finish(whole)
}

func (r *responseReply) addItem(raw json.RawMessage, index string, add func(wireItem, string) error) error {
	item := wireItem{raw: raw}
	if err := json.Unmarshal(raw, &item); err != nil {
		return r.endpoint.unreadable(err)
	}
	return add(item, index)
}

func (r *responseReply) finish(res response) error {
	switch {
	case isSet(res.Error):
		return r.endpoint.streamError(res.Error)
	case res.Incomplete.Reason == "content_filter":
		return r.endpoint.filtered()
	case res.Incomplete.Reason == "max_output_tokens", res.Incomplete.Reason == "max_tokens":
		r.cut = true
	case res.Status != "completed" && res.Status != "":
		return r.endpoint.streamError(fmt.Appendf(nil, "the response ended as %s %s", res.Status, res.Incomplete.Reason))
	}
	// The last event may repeat the items, or be the only one that has them.
	if !r.output.settled() {
		for i, raw := range res.Output {
			if err := r.addItem(raw, fmt.Sprint(i), r.output.end); err != nil {
				return err
			}
		}
	}
	r.usage = Usage{InputTokens: res.Usage.Input, OutputTokens: res.Usage.Output, CachedTokens: res.Usage.Details.Cached}
	r.finished = true
	return nil
}
