package coordinator

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/berth/berth/internal/id"
	"github.com/berth/berth/provider"
)

// A journal is a session's log, and the state that follows from it. The state
// changes only by applying a stored event, so a resumed agent has the same.
type journal struct {
	log     Log // nil for an agent that stores nothing
	session string

	mu    sync.Mutex
	state state
}

// state is what a session's events add up to.
type state struct {
	seq      uint64
	messages []provider.Message
	todos    []Todo
	actions  []ActionPending // the stack, oldest first

	taskOpen   bool
	lastStatus TaskStatus      // of the last task that finished
	unanswered []provider.Call // calls of the last turn that have no result
	running    *ScriptStart    // a script that has no result; without its source
}

func openJournal(ctx context.Context, log Log) (*journal, error) {
	if log == nil {
		return &journal{session: id.New()}, nil
	}
	j := &journal{log: log, session: log.Session()}
	for event, err := range log.Events(ctx) {
		if err != nil {
			return nil, err
		}
		if seq := event.Head().Seq; seq != j.state.seq+1 {
			return nil, fmt.Errorf("the log of session %s is damaged: event %d follows event %d", j.session, seq, j.state.seq)
		}
		j.state.apply(event)
	}
	return j, nil
}

// append numbers an event, stores it and applies it.
func (j *journal) append(ctx context.Context, event Event) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	event.header().Seq = j.state.seq + 1
	if j.log != nil {
		if err := j.log.Append(ctx, event); err != nil {
			return err
		}
	}
	j.state.apply(event)
	return nil
}

// now returns the current state. Its slices must not be changed, and won't be.
func (j *journal) now() state {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.state
}

func (j *journal) history() []provider.Message {
	messages := slices.Clone(j.now().messages)
	for i, m := range messages {
		messages[i] = cloneMessage(m)
	}
	return messages
}

// apply keeps nothing that it shares with event, which goes on to the reader.
func (s *state) apply(event Event) {
	s.seq = event.Head().Seq
	switch e := event.(type) {
	case *TaskStart:
		s.taskOpen = true
	case *TaskFinished:
		s.taskOpen, s.lastStatus = false, e.Status
	case *UserMessage:
		s.messages = append(s.messages, provider.Message{Role: provider.RoleUser, Text: e.Text})
	case *Nudge:
		s.messages = append(s.messages, provider.Message{Role: provider.RoleUser, Text: e.Text})
	case *ModelTurn:
		message := cloneMessage(e.Message)
		s.messages, s.unanswered = append(s.messages, message), message.Calls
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
	}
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
