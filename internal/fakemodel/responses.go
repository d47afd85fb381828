package fakemodel

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
)

const maxCacheKey = 64

var validName = regexp.MustCompile(`^[a-zA-Z0-9_-]{1,64}$`)

// An item is one entry of a response's output, or of a request's input.
type item struct {
	Type      string  `json:"type"`
	ID        string  `json:"id,omitempty"`
	Role      string  `json:"role,omitempty"`
	Content   []part  `json:"content,omitempty"`
	Summary   *[]part `json:"summary,omitempty"`
	Encrypted string  `json:"encrypted_content,omitempty"`
	CallID    string  `json:"call_id,omitempty"`
	Name      string  `json:"name,omitempty"`
	Arguments string  `json:"arguments,omitempty"`
}

type part struct {
	Type string `json:"type"`
	Text string `json:"text"`
}

type inputItem struct {
	item
	Content content `json:"content"`
	Output  content `json:"output"`
}

func (it item) summary() string {
	var text strings.Builder
	if it.Summary != nil {
		for _, p := range *it.Summary {
			text.WriteString(p.Text)
		}
	}
	return text.String()
}

// seal stands in for encryption. It ties a reasoning item to its model.
func (it item) seal(model string) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(model+"\n"+it.ID+"\n"+it.summary())))
}

// after joins an item's id to that of the reasoning that it came with, which
// lets a server without a memory require the two together.
const after = "_after_"

// parseResponsesRequest is [parseChatRequest] for the Responses API. The items
// of one reply become one message, and the instructions a system message.
func parseResponsesRequest(header http.Header, body []byte) (Request, error) {
	var wire struct {
		Options
		Model     string      `json:"model"`
		Input     []inputItem `json:"input"`
		Tools     []Tool      `json:"tools"`
		Reasoning struct {
			Effort  string `json:"effort"`
			Summary string `json:"summary"`
		} `json:"reasoning"`
	}
	req := Request{Header: header, Body: body}
	if err := json.Unmarshal(body, &wire); err != nil {
		return req, fmt.Errorf("parse the request: %w", err)
	}
	req.Model, req.Tools, req.Options = wire.Model, wire.Tools, wire.Options
	req.Options.Effort, req.Options.Summary = wire.Reasoning.Effort, wire.Reasoning.Summary
	if wire.Instructions != "" {
		req.Messages = []Message{{Role: "system", Content: wire.Instructions}}
	}
	for _, it := range wire.Input {
		req.Messages = addItem(req.Messages, it)
	}
	if len(wire.CacheKey) > maxCacheKey {
		return req, errors.New("prompt_cache_key is too long")
	}
	return req, errors.Join(checkItems(wire.Model, wire.Input), checkPairs(req.Messages))
}

func (it inputItem) fromModel() bool {
	return it.Role == "assistant" || it.Type == "reasoning" || it.Type == "function_call"
}

func addItem(messages []Message, it inputItem) []Message {
	switch {
	case it.Type == "function_call_output":
		return append(messages, Message{Role: "tool", Content: it.Output.text, Images: it.Output.images, ToolCallID: it.CallID})
	case !it.fromModel():
		return append(messages, Message{Role: it.Role, Content: it.Content.text, Images: it.Content.images})
	case len(messages) == 0 || messages[len(messages)-1].Role != "assistant":
		messages = append(messages, Message{Role: "assistant"})
	}
	m := &messages[len(messages)-1]
	m.Content, m.Reasoning = m.Content+it.Content.text, m.Reasoning+it.summary()
	if it.Type == "function_call" {
		m.ToolCalls = append(m.ToolCalls, Call{ID: it.CallID, Name: it.Name, Arguments: it.Arguments})
	}
	return messages
}

// checkItems requires reasoning to come back as it was sent, and in its place.
func checkItems(model string, input []inputItem) error {
	var reasoning string
	var calls []string
	for i, it := range input {
		if _, needs, ok := strings.Cut(it.ID, after); ok && needs != reasoning {
			return fmt.Errorf("input[%d] came without the item %s before it", i, needs)
		}
		switch it.Type {
		case "reasoning":
			if it.Summary == nil || it.Encrypted != it.seal(model) {
				return fmt.Errorf("input[%d] is not as this model sent it", i)
			}
			if i+1 == len(input) || !input[i+1].fromModel() {
				return fmt.Errorf("input[%d] came without the item that followed it", i)
			}
			reasoning = it.ID
		case "function_call":
			if !validName.MatchString(it.Name) || !validName.MatchString(it.CallID) || slices.Contains(calls, it.CallID) {
				return fmt.Errorf("input[%d] has a malformed name, or a malformed or repeated call_id", i)
			}
			calls = append(calls, it.CallID)
		}
	}
	return nil
}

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
