package view

import (
	"maps"
	"slices"
	"time"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/internal/plain"
)

// A board holds the activities of all agents.
type board struct {
	main      activity
	subagents map[int]*errand
}

// An errand is a subagent's activity.
type errand struct {
	activity
	name, task string
}

func (b *board) observe(event coordinator.Event, now time.Time) {
	agent := event.Head().Agent
	switch e := event.(type) {
	case *coordinator.SubagentStart:
		if b.subagents == nil {
			b.subagents = map[int]*errand{}
		}
		b.subagents[agent] = &errand{name: e.Name, task: plain.Line(plain.Head(e.Task, bytesPerLine))}
		b.subagents[agent].observe(&coordinator.TaskStart{}, now)
		return
	case *coordinator.SubagentComplete:
		delete(b.subagents, agent)
	case *coordinator.TaskFinished:
		clear(b.subagents)
	}
	if agent == 0 {
		b.main.observe(event, now)
	} else if s := b.subagents[agent]; s != nil {
		s.observe(event, now)
	}
}

// rows lays the board out in at most height rows: the main agent's activity,
// and under it a row for each subagent.
func (b *board) rows(p page, height int, now time.Time) []string {
	var errands []string
	for _, agent := range slices.Sorted(maps.Keys(b.subagents)) {
		s := b.subagents[agent]
		errands = append(errands, outputIndent+p.tag(agent, s.name)+s.status(p, now)+p.paint(dim, separator+s.task))
	}
	if room := height - 1; len(errands) > room && room > 0 {
		errands = append(errands[:room-1], outputIndent+p.paint(dim, "… "+count(len(errands)-room+1, "more subagent")))
	}
	var rows []string
	if !b.main.idle() {
		rows = last(b.main.rows(p, now), max(p.height/2-len(errands), 1))
	}
	return last(append(rows, errands...), height)
}
