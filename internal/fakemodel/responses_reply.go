package fakemodel

import (
	"cmp"
	"crypto/rand"
	"slices"
)

// The JSON of a Responses stream.
type (
	responseEvent struct {
		Type     string    `json:"type"`
		Index    int       `json:"output_index"`
		ItemID   string    `json:"item_id,omitempty"`
		Delta    string    `json:"delta,omitempty"`
		Item     *item     `json:"item,omitempty"`
		Response *response `json:"response,omitempty"`
	}
	response struct {
		Status     string            `json:"status"`
		Output     []item            `json:"output"`
		Incomplete map[string]string `json:"incomplete_details,omitempty"`
		Usage      *responseUsage    `json:"usage,omitempty"`
	}
	responseUsage struct {
		Input   int          `json:"input_tokens"`
		Output  int          `json:"output_tokens"`
		Total   int          `json:"total_tokens"`
		Details usageDetails `json:"input_tokens_details"`
	}
)

// responseEvents returns the data of each event in a Responses stream. Like the
// real service, it summarises and encrypts reasoning only when req asks.
func (r Reply) responseEvents(req Request) []string {
	events := []string{encode(responseEvent{Type: "response.created", Response: &response{Status: "in_progress"}})}
	final := response{Status: "completed", Usage: &responseUsage{Input: 100, Output: 20, Total: 120, Details: usageDetails{Cached: 10}}}
	add := func(it item, deltaType, text string) {
		index := len(final.Output)
		head := item{Type: it.Type, ID: it.ID, Role: it.Role, CallID: it.CallID, Name: it.Name}
		events = append(events, encode(responseEvent{Type: "response.output_item.added", Index: index, Item: &head}))
		for piece := range pieces(text) {
			events = append(events, encode(responseEvent{Type: deltaType, Index: index, ItemID: it.ID, Delta: piece}))
		}
		events = append(events, encode(responseEvent{Type: "response.output_item.done", Index: index, Item: &it}))
		final.Output = append(final.Output, it)
	}

	var suffix string
	if r.Reasoning != "" {
		it := item{Type: "reasoning", ID: "rs_" + rand.Text(), Summary: &[]part{}}
		if req.Options.Summary != "" {
			it.Summary = &[]part{{"summary_text", r.Reasoning}}
		}
		if slices.Contains(req.Options.Include, "reasoning.encrypted_content") {
			it.Encrypted = it.seal(req.Model)
		}
		add(it, "response.reasoning_summary_text.delta", it.summary())
		suffix = after + it.ID
	}
	if r.Text != "" {
		it := item{Type: "message", ID: "msg_" + rand.Text() + suffix, Role: "assistant", Content: []part{{"output_text", r.Text}}}
		add(it, "response.output_text.delta", r.Text)
	}
	for _, c := range r.Calls {
		it := item{Type: "function_call", ID: "fc_" + rand.Text() + suffix, CallID: cmp.Or(c.ID, "call_"+rand.Text()), Name: c.Name, Arguments: c.Arguments}
		add(it, "response.function_call_arguments.delta", c.Arguments)
	}
	if reason, ok := map[string]string{"length": "max_output_tokens", "content_filter": "content_filter"}[r.Finish]; ok {
		final.Status, final.Incomplete = "incomplete", map[string]string{"reason": reason}
	}
	return append(events, encode(responseEvent{Type: "response." + final.Status, Response: &final}))
}
