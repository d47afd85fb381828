package dispatch

import (
	"encoding/json"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/berth/berth/bus"
	"github.com/berth/berth/internal/proptest"
	"github.com/berth/berth/internal/protocol"
)

func TestCallsStartOnceAndInOrderWhateverIsLost(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		var table callTable
		var made, open, started, running []int // open is the runner's view
		arrives := func() bool { return rapid.Bool().Draw(t, "arrives") }
		settle := func(reply protocol.Reply) {
			if reply.Error != "" {
				t.Fatalf("got %+v", reply)
			}
			if arrives() {
				open = slices.DeleteFunc(open, func(id int) bool { return id == reply.ID })
			}
		}
		send := func(id int) {
			call := protocol.Call{ID: id}
			if i := slices.Index(open, id); i > 0 {
				call.After = open[i-1]
			}
			if !arrives() {
				return
			}
			if isNew, again := table.register(call); isNew {
				started, running = append(started, id), append(running, id)
			} else if again != nil {
				settle(*again)
			}
		}
		check := func(*rapid.T) {
			table.check()
			for _, id := range slices.Clone(open) {
				send(id)
			}
		}
		answer := func(i int) {
			reply := protocol.Reply{ID: running[i]}
			running = slices.Delete(running, i, i+1)
			table.answered(reply)
			settle(reply)
		}
		t.Repeat(map[string]func(*rapid.T){
			"call": func(*rapid.T) {
				id := 3 * (len(made) + 1) // commands take ids too
				made, open = append(made, id), append(open, id)
				send(id)
			},
			"answer": func(t *rapid.T) {
				if len(running) > 0 {
					answer(rapid.IntRange(0, len(running)-1).Draw(t, "which"))
				}
			},
			"check": check,
		})

		arrives = func() bool { return true }
		for check(t); len(running) > 0; {
			answer(0)
		}
		if !slices.Equal(started, made) || len(open) > 0 {
			t.Fatalf("of %v, %v started and %v are open", made, started, open)
		}
	})
}

func TestOnlyRecentRepliesAreKept(t *testing.T) {
	for calls, value := range map[int]json.RawMessage{keptReplies + 1: json.RawMessage("1"), 2: make([]byte, keptBytes+1)} {
		var table callTable
		for id := 1; id <= calls; id++ {
			table.register(protocol.Call{ID: id})
			table.answered(protocol.Reply{ID: id, Value: value})
		}
		table.check()
		if isNew, again := table.register(protocol.Call{ID: 1}); isNew || again == nil || again.Error != replyLost {
			t.Errorf("of %d calls, the first is new (%v) or still kept", calls, isNew)
		}
		if _, again := table.register(protocol.Call{ID: 2}); again == nil || len(again.Value) != len(value) {
			t.Errorf("of %d calls, the second is not kept", calls)
		}
		if isNew, again := table.register(protocol.Call{ID: 2}); isNew || again != nil {
			t.Errorf("of %d calls, the second is repeated twice for one check", calls)
		}
	}
}

func TestAFullBacklogKeepsTheTotals(t *testing.T) {
	var b egressBacklog
	b.add(slices.Repeat([]bus.Egress{{Host: "a:1", Connections: 1, Bytes: 2}}, maxBacklog+3))
	if got, want := b.take()[maxBacklog:], []bus.Egress{{Host: "*", Connections: 3, Bytes: 6}}; !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}
