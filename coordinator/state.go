package coordinator

import (
	"slices"

	"github.com/berth/berth/coordinator/internal/prompt"
	"github.com/berth/berth/provider"
)

// state is what one agent's events add up to. A copy is a snapshot: its slices
// must not be changed, and won't be.
type state struct {
	messages []provider.Message
	todos    []Todo
	actions  []ActionPending // the stack, oldest first

	taskOpen   bool
	lastStatus TaskStatus      // of the last task that finished
	unanswered []provider.Call // calls of the last turn that have no result
	running    *ScriptStart    // a script that has no result; without its source
	approvals  []string        // requested, and not resolved

	said     int      // the user's messages in the whole session
	requests []string // what the user has said since a task last completed
	git      string   // the repository's state when the session first saw it
	summary  string   // of the last compaction, which is the first message

	// The service counted measuredTokens in the first measured messages.
	measured, measuredTokens int
}

// apply keeps nothing that it shares with event, which goes on to the reader.
func (s *state) apply(event Event) {
	switch e := event.(type) {
	case *TaskStart:
		s.taskOpen = true
	case *TaskFinished:
		if s.taskOpen, s.lastStatus = false, e.Status; e.Status == TaskCompleted {
			s.requests = nil
		}
	case *UserMessage:
		s.said++
		s.request(e.Text)
	case *GitState:
		s.git = e.Text
	case *SubagentStart:
		s.request(e.Task)
	case *Nudge:
		s.messages = append(s.messages, provider.Message{Role: provider.RoleUser, Text: e.Text})
	case *WorkspaceLost:
		s.messages = append(s.messages, provider.Message{Role: provider.RoleUser, Text: e.Text})
	case *ModelTurn:
		message := cloneMessage(e.Message)
		s.messages, s.unanswered = append(s.messages, message), message.Calls
	case *Usage:
		if last := len(s.messages) - 1; last >= 0 && s.messages[last].Role == provider.RoleAssistant {
			s.measured, s.measuredTokens = len(s.messages), e.InputTokens+e.OutputTokens
		}
	case *Compaction:
		first := provider.Message{Role: provider.RoleUser, Text: prompt.Compacted + e.Summary}
		s.messages = append([]provider.Message{first}, s.messages[min(e.Replaced, len(s.messages)):]...)
		s.summary, s.measured, s.measuredTokens = e.Summary, 0, 0
	case *ScriptStart:
		s.running = &ScriptStart{Job: e.Job, Call: e.Call}
	case *ScriptResult:
		s.running = nil
		s.answer(provider.Message{CallID: e.Call, Text: e.Output, Images: e.Images})
	case *CallRefused:
		s.answer(provider.Message{CallID: e.Call, Text: e.Error})
	case *TodosChanged:
		s.todos = slices.Clone(e.Todos)
	case *ActionPending:
		s.actions = append(slices.Clip(s.actions), *e)
	case *ActionResolved:
		s.actions = slices.DeleteFunc(slices.Clone(s.actions), func(a ActionPending) bool { return a.ID == e.ID })
	case *ApprovalRequested:
		s.approvals = append(slices.Clip(s.approvals), e.ID)
	case *ApprovalResolved:
		s.approvals = slices.DeleteFunc(slices.Clone(s.approvals), func(id string) bool { return id == e.ID })
	}
}

func (s *state) request(text string) {
	s.requests = append(s.requests, text)
	s.messages = append(s.messages, provider.Message{Role: provider.RoleUser, Text: text})
}

// answer gives the next call its result. Calls are answered in order.
func (s *state) answer(result provider.Message) {
	if len(s.unanswered) > 0 && s.unanswered[0].ID == result.CallID {
		result.Role = provider.RoleTool
		s.messages, s.unanswered = append(s.messages, cloneMessage(result)), s.unanswered[1:]
	}
}

func cloneMessage(m provider.Message) provider.Message {
	m.Replay, m.Calls = slices.Clone(m.Replay), slices.Clone(m.Calls)
	for i := range m.Calls {
		m.Calls[i].Replay = slices.Clone(m.Calls[i].Replay)
	}
	m.Images = slices.Clone(m.Images)
	for i := range m.Images {
		m.Images[i].Data = slices.Clone(m.Images[i].Data)
	}
	return m
}
