package coordinator

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/berth/berth/coordinator/internal/event"
	"github.com/berth/berth/coordinator/internal/prompt"
	"github.com/berth/berth/internal/id"
	"github.com/berth/berth/provider"
)

// mainAgent is the number of the agent that the user talks to.
const mainAgent = 0

// A journal is a session's log, and the states that follow from it. A state
// changes only by applying a stored event, so a resumed agent has the same.
type journal struct {
	log     Log // nil for an agent that stores nothing
	session string

	mu        sync.Mutex
	seq       uint64
	lastAgent int
	agents    map[int]state // the main one, and the subagents that are open
}

func openJournal(ctx context.Context, log Log) (*journal, error) {
	j := &journal{log: log, session: id.New(), agents: map[int]state{}}
	if log == nil {
		return j, nil
	}
	j.session = log.Session()
	for event, err := range log.Events(ctx) {
		if err != nil {
			return nil, err
		}
		if seq := event.Head().Seq; seq != j.seq+1 {
			return nil, fmt.Errorf("the log of session %s is damaged: event %d follows event %d", j.session, seq, j.seq)
		}
		j.apply(event)
	}
	return j, nil
}

// append numbers an event, stores it and applies it.
func (j *journal) append(ctx context.Context, e Event) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	event.Number(e, j.seq+1)
	if j.log != nil {
		if err := j.log.Append(ctx, e); err != nil {
			return err
		}
	}
	j.apply(e)
	return nil
}

func (j *journal) apply(event Event) {
	head := event.Head()
	j.seq, j.lastAgent = head.Seq, max(j.lastAgent, head.Agent)
	if _, over := event.(*SubagentComplete); over {
		delete(j.agents, head.Agent)
		return
	}
	s := j.agents[head.Agent]
	s.apply(event)
	j.agents[head.Agent] = s
}

// state returns a snapshot of one agent.
func (j *journal) state(agent int) state {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.agents[agent]
}

// newAgent reserves a subagent's number.
func (j *journal) newAgent() int {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.lastAgent++
	return j.lastAgent
}

// openSubagents returns their numbers, each before its parent's.
func (j *journal) openSubagents() []int {
	j.mu.Lock()
	defer j.mu.Unlock()
	open := slices.DeleteFunc(slices.Sorted(maps.Keys(j.agents)), func(agent int) bool { return agent == mainAgent })
	slices.Reverse(open)
	return open
}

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

	userMessages int      // the user's messages in the whole session
	requests     []string // what the user has said since a task last completed
	git          string   // the repository's state when the session first saw it
	summary      string   // of the last compaction, which is the first message

	// The service counted measuredTokens in the first measured messages.
	measured, measuredTokens int
}

// apply keeps nothing that it shares with event, which goes on to the reader.
func (s *state) apply(event Event) {
	switch e := event.(type) {
	case *TaskStart:
		s.taskOpen = true
	case *TaskFinished:
		s.taskOpen, s.lastStatus = false, e.Status
		if e.Status == TaskCompleted {
			s.requests = nil
		}
	case *UserMessage:
		s.userMessages++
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

const (
	// eventBuffer is how far a reader may fall behind before it holds the task
	// up. Deltas get only half, which leaves room for a reader that is in Steer.
	eventBuffer = 8192

	appendTimeout = 30 * time.Second
)

// A recorder is where one task's events go: to the journal, and then to the
// reader. A task that can't be recorded must not go on, so the first failure
// cancels it, and later events are dropped.
type recorder struct {
	journal *journal
	events  chan Event    // nil if nobody reads
	done    chan struct{} // closed with events
	cancel  context.CancelCauseFunc

	mu  sync.Mutex // keeps the reader's order the same as the log's
	err error
}

func newRecorder(journal *journal, cancel context.CancelCauseFunc) *recorder {
	return &recorder{journal: journal, events: make(chan Event, eventBuffer), done: make(chan struct{}), cancel: cancel}
}

// record stores an event. It takes no context, because the last events of a
// task are written after it has been cancelled.
func (r *recorder) record(event Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.err != nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), appendTimeout)
	defer cancel()
	r.err = r.journal.append(ctx, event)
	if r.err != nil {
		r.cancel(r.err)
		return
	}
	if r.events != nil {
		r.events <- event
	}
}

// show passes on a delta, unless the reader is too far behind.
func (r *recorder) show(delta Event) {
	if len(r.events) >= eventBuffer/2 {
		return
	}
	select {
	case r.events <- delta:
	default:
	}
}

func (r *recorder) failure() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.err
}
