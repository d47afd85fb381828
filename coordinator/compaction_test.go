package coordinator_test

import (
	"fmt"
	"net/http"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/local"
	"github.com/berth/berth/internal/fakemodel"
	"github.com/berth/berth/internal/testbed"
)

var (
	fact     = regexp.MustCompile(`fact-\d+\.`)
	overflow = fakemodel.Status(http.StatusBadRequest, nil, `{"error":{"code":"context_length_exceeded","message":"too long"}}`)
)

// A plodder is a model with a window, at four bytes a token. It works for some
// turns, learning a fact in every tenth, and sums up by listing the facts it sees.
type plodder struct{ window, turns, taken, refused int }

func (p *plodder) choose(r fakemodel.Request) fakemodel.Turn {
	if len(r.Body) > 4*p.window {
		p.refused++
		return overflow
	}
	known := strings.Join(slices.Compact(slices.Sorted(slices.Values(fact.FindAllString(string(r.Body), -1)))), " ")
	switch {
	case len(r.Tools) == 0:
		return fakemodel.Say("Known: " + known)
	case !strings.Contains(string(r.Body), "the original task"):
		return fakemodel.Status(http.StatusBadRequest, nil, "the task was forgotten")
	case p.taken == p.turns:
		return fakemodel.Script("await taskComplete(" + js(known) + ")")
	}
	p.taken++
	return fakemodel.Script(fmt.Sprintf(`const n = %d; return (n %% 10 ? "" : "fact-" + n + ".") + "x".repeat(600)`, p.taken))
}

func TestLongTasksStayWithinTheWindow(t *testing.T) {
	for name, tt := range map[string]struct{ turns, told, window int }{
		"before it fills":   {turns: 500, told: 8000, window: 8000},
		"after an overflow": {turns: 100, window: 6000},
	} {
		t.Run(name, func(t *testing.T) {
			session := testbed.Open(t, local.Options{})
			model := &plodder{window: tt.window, turns: tt.turns}
			opts := coordinator.Options{Log: session.Log(), ContextWindow: tt.told, MaxTurns: tt.turns + 1}
			agent, _ := newTeam(t, session, opts, model.choose)

			if got := len(fact.FindAllString(summaryOf(t, agent, "the original task"), -1)); got != tt.turns/10 {
				t.Errorf("%d facts of %d survived", got, tt.turns/10)
			}
			// Once refused, it has learnt the window.
			if most := map[bool]int{true: 0, false: 2}[tt.told > 0]; model.refused > most || most > 0 && model.refused == 0 {
				t.Errorf("%d requests were too long", model.refused)
			}
			events, err := collect(session.Log().Events(t.Context()))
			must(t, err)
			if len(all[*coordinator.Compaction](events)) < 2 || len(all[*coordinator.ScriptResult](events)) != tt.turns+1 {
				t.Errorf("the log has %d compactions and %d results", len(all[*coordinator.Compaction](events)), len(all[*coordinator.ScriptResult](events)))
			}
			resumed, _ := newTeam(t, session, opts, model.choose)
			if !reflect.DeepEqual(resumed.History(), agent.History()) {
				t.Error("the resumed history differs")
			}
		})
	}
}

func TestAPromptThatCannotFitFailsClearly(t *testing.T) {
	agent, _ := newAgent(t, testbed.Open(t, local.Options{}), coordinator.Options{}, overflow)
	if _, err := collect(agent.Send(t.Context(), "huge")); err == nil || !strings.Contains(err.Error(), "nothing left to compact") {
		t.Errorf("got %v", err)
	}
}

func TestCompactionSparesWhatIsStillNeeded(t *testing.T) {
	session := testbed.Open(t, local.Options{})
	var summarised []string
	agent, server := newTeam(t, session, coordinator.Options{ContextWindow: 16000}, func(r fakemodel.Request) fakemodel.Turn {
		switch last := r.Messages[len(r.Messages)-1]; {
		case len(r.Tools) == 0:
			summarised = append(summarised, last.Content)
			return fakemodel.Say("Notes.")
		case last.Role == "tool":
			return done
		}
		return fakemodel.Script(`return "x".repeat(29000) + "end"`)
	})
	for _, task := range []string{"never touch vendor", "second", "third"} {
		complete(t, agent, task)
		results := told(server, "tool")
		if got := results[len(results)-1]; len(got) != 29003 {
			t.Errorf("the model saw %d bytes of its result", len(got))
		}
	}
	if len(summarised) < 2 || !strings.Contains(summarised[len(summarised)-1], "Notes.\n\nWhat the user asked for") {
		t.Errorf("the last summary was not made from all that the one before kept: %.300q", summarised)
	}

	execute(t, agent, `await writeFile("AGENTS.md", "rule ".repeat(10000))`, `^$`)
	if _, err := collect(agent.Send(t.Context(), "go")); err == nil || !strings.Contains(err.Error(), "AGENTS.md") {
		t.Errorf("with no room for a history, got %v", err)
	}
}
