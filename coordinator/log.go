package coordinator

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"reflect"
)

// A Log is the durable record of one session. All that an agent knows is
// derived from it.
type Log interface {
	// Session returns the session's id.
	Session() string

	// Append returns once the event would survive a crash.
	Append(ctx context.Context, event Event) error

	// Events returns what has been appended, oldest first.
	Events(ctx context.Context) iter.Seq2[Event, error]
}

// eventTypes gives each kind of event its name in JSON.
var eventTypes = map[reflect.Type]string{
	reflect.TypeFor[TaskStart]():         "task.start",
	reflect.TypeFor[UserMessage]():       "user.message",
	reflect.TypeFor[ReasoningDelta]():    "reasoning.delta",
	reflect.TypeFor[TextDelta]():         "text.delta",
	reflect.TypeFor[ScriptDelta]():       "script.delta",
	reflect.TypeFor[ModelTurn]():         "model.turn",
	reflect.TypeFor[AgentMessage]():      "agent.message",
	reflect.TypeFor[Usage]():             "usage",
	reflect.TypeFor[Embedding]():         "embedding",
	reflect.TypeFor[Retry]():             "retry",
	reflect.TypeFor[ScriptStart]():       "script.start",
	reflect.TypeFor[OutputDelta]():       "output.delta",
	reflect.TypeFor[ScriptResult]():      "script.result",
	reflect.TypeFor[CallRefused]():       "call.refused",
	reflect.TypeFor[Nudge]():             "nudge",
	reflect.TypeFor[Warning]():           "warning",
	reflect.TypeFor[TodosChanged]():      "todos.changed",
	reflect.TypeFor[ActionPending]():     "action.pending",
	reflect.TypeFor[ActionResolved]():    "action.resolved",
	reflect.TypeFor[SubagentStart]():     "subagent.start",
	reflect.TypeFor[SubagentComplete]():  "subagent.complete",
	reflect.TypeFor[ApprovalRequested](): "approval.requested",
	reflect.TypeFor[ApprovalResolved]():  "approval.resolved",
	reflect.TypeFor[Compaction]():        "compaction",
	reflect.TypeFor[Egress]():            "egress",
	reflect.TypeFor[FilesChanged]():      "files.changed",
	reflect.TypeFor[WorkspaceLost]():     "workspace.lost",
	reflect.TypeFor[TaskFinished]():      "task.finished",
}

// UnmarshalEvent reads an event's JSON, as in a log or a line of --json output.
// A kind that this release doesn't know comes back as a bare *[Header].
func UnmarshalEvent(data []byte) (Event, error) {
	var header Header
	if err := json.Unmarshal(data, &header); err != nil {
		return nil, fmt.Errorf("decode event: %w", err)
	}
	for typ, name := range eventTypes {
		if name != header.Type {
			continue
		}
		event := reflect.New(typ).Interface().(Event)
		if err := json.Unmarshal(data, event); err != nil {
			return nil, fmt.Errorf("decode %s event: %w", name, err)
		}
		return event, nil
	}
	return &header, nil
}
