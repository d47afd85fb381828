package coordinator

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/berth/berth/coordinator/internal/event"
	"github.com/berth/berth/internal/id"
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
