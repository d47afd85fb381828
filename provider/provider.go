// Package provider owns Berth's model clients.
//
// A [Provider] turns a conversation into the model's next message. It makes one
// attempt for each call and describes a failure with an [Error]; whether to try
// again is the caller's decision. It repeats a request only to change it: once
// with a refreshed token after a 401, and without the images or the reasoning
// parameters that a model refuses. What a model has refused and then answered
// without is left out from then on.
//
// An [Embedder] turns texts into vectors, and leaves retries to its caller too.
package provider

import (
	"context"
	"encoding/json"
)

// A Provider is a model behind some service. It is safe for concurrent use.
type Provider interface {
	// Info names the provider and its model.
	Info() Info

	// Complete asks for the model's next message. It passes each piece to
	// stream as it arrives, on the calling goroutine; stream may be nil. A
	// reply is whole: when the stream breaks, Complete returns only an error.
	// When ctx ends first, the error wraps ctx's.
	Complete(ctx context.Context, req Request, stream func(Delta)) (Reply, error)
}

// Info identifies a provider in events and logs.
type Info struct {
	Name  string // "compat", "openai", "codex" or "copilot"
	Model string
}

// A Request is everything the model sees in one turn.
type Request struct {
	System   string
	Messages []Message
	Tools    []Tool

	// CacheKey is the same for requests that share a prefix. It may be empty.
	CacheKey string
}

// A Tool is a function that the model may call.
type Tool struct {
	Name        string
	Description string
	Parameters  json.RawMessage // a JSON Schema
}

// Role says who wrote a message.
type Role string

// The roles of a conversation.
const (
	RoleUser      Role = "user"
	RoleAssistant Role = "assistant"
	RoleTool      Role = "tool"
)

// A Message is one entry of a conversation. It survives a trip through JSON,
// which is how sessions store it.
type Message struct {
	Role Role   `json:"role"`
	Text string `json:"text,omitempty"`

	// Reasoning is the readable part of an assistant's reasoning, for display.
	Reasoning string `json:"reasoning,omitempty"`

	// Calls are an assistant's tool calls, in the order they are to run.
	Calls []Call `json:"calls,omitempty"`

	// Images are pictures that came with a tool's result. A model that doesn't
	// accept them gets the text alone.
	Images []Image `json:"images,omitempty"`

	// CallID names the call that a tool message answers.
	CallID string `json:"call_id,omitempty"`

	// Replay holds what the service wants back on later turns, such as signed
	// reasoning. Only the provider that wrote it reads it.
	Replay json.RawMessage `json:"replay,omitempty"`
}

// An Image is a PNG, JPEG, GIF or WebP picture.
type Image struct {
	MediaType string `json:"media_type"`
	Data      []byte `json:"data"`
}

// A Call is the model's request to run a tool.
type Call struct {
	// ID is never empty, and no other call of the same message has it.
	ID   string `json:"id"`
	Name string `json:"name"`

	// Arguments is the text that the model wrote, which may not be valid JSON.
	Arguments string `json:"arguments"`

	// Replay is to a call what [Message.Replay] is to a message.
	Replay json.RawMessage `json:"replay,omitempty"`
}

// A Reply is the model's whole answer to a request.
type Reply struct {
	Message Message
	Usage   Usage

	// Cut reports that the model stopped at its output token limit, so that
	// the text or the last call may be unfinished.
	Cut bool
}

// Usage counts the tokens of one turn. Cached tokens are part of the input.
type Usage struct {
	InputTokens  int `json:"input_tokens"`
	OutputTokens int `json:"output_tokens"`
	CachedTokens int `json:"cached_tokens"`
}

// DeltaKind says which part of a message a [Delta] extends.
type DeltaKind int

// The parts of a message that stream.
const (
	DeltaText DeltaKind = iota
	DeltaReasoning
	DeltaArguments
)

// A Delta is a piece of a message that is still being written.
type Delta struct {
	Kind DeltaKind
	Text string

	// Call is the position in [Message.Calls] that a DeltaArguments extends.
	Call int
}
