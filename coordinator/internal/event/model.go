package event

import "github.com/berth/berth/internal/message"

// UserMessage is a message from the user to the model.
type UserMessage struct {
	Header
	Text string `json:"text"`
}

// ReasoningDelta is a piece of the model's reasoning.
type ReasoningDelta struct {
	Header
	Text string `json:"text"`
}

// TextDelta is a piece of the next [AgentMessage].
type TextDelta struct {
	Header
	Text string `json:"text"`
}

// ScriptDelta is a piece of a script that the model is still writing.
type ScriptDelta struct {
	Header
	Text string `json:"text"`
}

// ModelTurn is the model's whole message, as the history keeps it. An
// [AgentMessage] follows when it has text, and then the turn's [Usage].
type ModelTurn struct {
	Header
	Message message.Message `json:"message"`
}

// AgentMessage is what the model said to the user in one turn.
type AgentMessage struct {
	Header
	Text string `json:"text"`
}

// Usage counts the tokens of one turn.
type Usage struct {
	Header
	message.Usage
}

// Retry reports a failed attempt to reach the model. The deltas since the last
// stored event are void, and the turn starts again after the wait.
type Retry struct {
	Header
	Error   string `json:"error"`
	Attempt int    `json:"attempt"` // the attempt that failed, from 1
	WaitMS  int64  `json:"wait_ms"`
}

// CallRefused answers a tool call that ran no script.
type CallRefused struct {
	Header
	Call  string `json:"call"`
	Error string `json:"error"` // what the model is told
}

// Nudge is a message from Berth to the model: a reminder, or a correction.
type Nudge struct {
	Header
	Text string `json:"text"`
}

// Compaction replaces the start of an agent's history with a summary. The log
// keeps what was replaced.
type Compaction struct {
	Header
	Summary  string `json:"summary"`
	Replaced int    `json:"replaced"` // messages
}
