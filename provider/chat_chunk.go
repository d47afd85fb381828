package provider

import (
	"encoding/json"
	"strings"
)

// A chatChunk is one event of a stream, or a whole completion. The SDK's types
// describe OpenAI's service alone; these are raw wherever servers differ.
type chatChunk struct {
	Choices []chatChoice    `json:"choices"`
	Usage   chatUsage       `json:"usage"`
	Error   json.RawMessage `json:"error"`
	Object  string          `json:"object"`
}

type chatChoice struct {
	Delta   *chatDelta      `json:"delta"`
	Message *chatDelta      `json:"message"`
	Finish  string          `json:"finish_reason"`
	Error   json.RawMessage `json:"error"`
}

type chatDelta struct {
	Content          json.RawMessage   `json:"content"`
	Refusal          string            `json:"refusal"`
	ReasoningContent json.RawMessage   `json:"reasoning_content"`
	Reasoning        json.RawMessage   `json:"reasoning"`
	ReasoningDetails []json.RawMessage `json:"reasoning_details"`
	ReasoningText    json.RawMessage   `json:"reasoning_text"`
	ReasoningOpaque  json.RawMessage   `json:"reasoning_opaque"`
	ExtraContent     json.RawMessage   `json:"extra_content"`
	ToolCalls        []chatCallDelta   `json:"tool_calls"`
}

type chatCallDelta struct {
	Index    json.RawMessage `json:"index"`
	ID       json.RawMessage `json:"id"`
	Function struct {
		Name      string          `json:"name"`
		Arguments json.RawMessage `json:"arguments"` // a string, or the object itself
	} `json:"function"`
	ExtraContent json.RawMessage `json:"extra_content"`
}

type chatUsage struct {
	Prompt     int `json:"prompt_tokens"`
	Completion int `json:"completion_tokens"`
	CacheHit   int `json:"prompt_cache_hit_tokens"`
	Details    struct {
		Cached int `json:"cached_tokens"`
	} `json:"prompt_tokens_details"`
}

// text returns the delta's content, which is a string or a list of parts.
func (d *chatDelta) text() string {
	var parts []struct {
		Text string `json:"text"`
	}
	if isString(d.Content) || json.Unmarshal(d.Content, &parts) != nil {
		return jsonText(d.Content) + d.Refusal
	}
	var text strings.Builder
	for _, part := range parts {
		text.WriteString(part.Text)
	}
	return text.String() + d.Refusal
}

// size is at least the number of bytes that a reply keeps of the delta.
func (d *chatDelta) size() int {
	n := len(d.Content) + len(d.Refusal) + len(d.ReasoningContent) + len(d.Reasoning) + len(d.ExtraContent)
	n += len(d.ReasoningText) + len(d.ReasoningOpaque)
	for _, detail := range d.ReasoningDetails {
		n += len(detail)
	}
	for _, c := range d.ToolCalls {
		n += len(c.Index) + len(c.ID) + len(c.Function.Name) + len(c.Function.Arguments) + len(c.ExtraContent)
	}
	return n
}
