package stored

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth/internal/fakemodel"
)

// filler makes the fixtures' long texts long.
var filler = regexp.MustCompile(`~{8,}`)

// abridge replaces filler by its length, which keeps the recorded JSON small.
func abridge(data []byte) []byte {
	return filler.ReplaceAllFunc(data, func(run []byte) []byte { return fmt.Appendf(nil, "(%d tildes)", len(run)) })
}

func encode[T any](t *testing.T, value T) json.RawMessage {
	t.Helper()
	data, err := json.Marshal(value)
	must(t, err)
	return data
}

// whole fails the test for each recorded value that got lacks.
func whole(t *testing.T, what string, recorded, got json.RawMessage) {
	t.Helper()
	for _, loss := range losses(what, recorded, abridge(got)) {
		t.Error(loss)
	}
}

// losses describes how got differs from recorded, apart from added fields.
func losses(path string, recorded, got json.RawMessage) (found []string) {
	if old, now, ok := both[map[string]json.RawMessage](recorded, got); ok {
		for _, name := range slices.Sorted(maps.Keys(old)) {
			found = append(found, losses(path+"."+name, old[name], now[name])...)
		}
		return found
	}
	if old, now, ok := both[[]json.RawMessage](recorded, got); ok {
		if len(old) != len(now) {
			return []string{fmt.Sprintf("%s has %d entries, and had %d", path, len(now), len(old))}
		}
		for i := range old {
			found = append(found, losses(fmt.Sprintf("%s[%d]", path, i), old[i], now[i])...)
		}
		return found
	}
	switch old, now, ok := both[string](recorded, got); {
	case ok && old == now, bytes.Equal(recorded, got):
		return nil
	case got == nil:
		return []string{fmt.Sprintf("%s is missing, and was %.300s", path, recorded)}
	}
	return []string{fmt.Sprintf("%s is %.300s, and was %.300s", path, got, recorded)}
}

// both decodes two values, if each is a T and not null.
func both[T any](a, b json.RawMessage) (first, second T, ok bool) {
	var x, y *T
	if json.Unmarshal(a, &x) != nil || json.Unmarshal(b, &y) != nil || x == nil || y == nil {
		return first, second, false
	}
	return *x, *y, true
}

// A message is an entry of the history that the model was sent.
type message struct {
	Role      string `json:"role"`
	Content   string `json:"content"`
	Reasoning string `json:"reasoning,omitempty"`
	Answers   string `json:"answers,omitempty"` // a call's id
	Calls     []call `json:"calls,omitempty"`
}

type call struct {
	ID        string `json:"id"`
	Name      string `json:"name"`
	Arguments string `json:"arguments"`
}

// notes starts the summary of a compacted history.
const notes = "The stand-in's notes:"

// history returns a request's messages, without what isn't stored: the system
// prompt, and the words that introduce a summary.
func history(request fakemodel.Request) (messages []message) {
	for _, m := range request.Messages[1:] {
		entry := message{Role: m.Role, Content: m.Content, Reasoning: m.Reasoning, Answers: m.ToolCallID}
		if i := strings.Index(m.Content, notes); i >= 0 {
			entry.Content = m.Content[i:]
		}
		for _, c := range m.ToolCalls {
			entry.Calls = append(entry.Calls, call(c))
		}
		messages = append(messages, entry)
	}
	return messages
}

// remembers fails the test unless the model's first request starts with the recorded history.
func remembers(t *testing.T, model *fakemodel.Server, recorded []message) {
	t.Helper()
	sent := history(model.Requests()[0])
	whole(t, "history", encode(t, recorded), encode(t, sent[:min(len(sent), len(recorded))]))
}

func TestOnlyAddedFieldsAreNoLoss(t *testing.T) {
	const recorded = `{"a": [{"b": "<", "c": 0}], "d": {}}`
	for got, want := range map[string][]string{
		`{"d":{"new":1},"a":[{"b":"\u003c","c":0,"new":1}]}`: nil,
		`{"a":[{"b":"<","renamed":0}],"d":{}}`:               {"x.a[0].c is missing, and was 0"},
		`{"a":[{"b":"","c":1}],"d":{}}`:                      {`x.a[0].b is "", and was "<"`, "x.a[0].c is 1, and was 0"},
		`{"a":[],"d":null}`:                                  {"x.a has 0 entries, and had 1", "x.d is null, and was {}"},
	} {
		if found := losses("x", []byte(recorded), []byte(got)); !slices.Equal(found, want) {
			t.Errorf("%s: got %q, want %q", got, found, want)
		}
	}
}
