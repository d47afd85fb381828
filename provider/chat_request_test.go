package provider

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/berth/berth/internal/fakemodel"
)

func TestRequestBody(t *testing.T) {
	const schema = `{"type":"object","properties":{"z":{},"a":{}}}`
	p, server := serve(t, Config{}, fakemodel.Say("ok"))
	complete(t.Context(), t, p, Request{
		System: "be brief",
		Tools:  []Tool{{Name: "run", Description: "Runs.", Parameters: json.RawMessage(schema)}},
		Messages: []Message{
			{Role: RoleUser, Text: "go"},
			{Role: RoleAssistant, Calls: []Call{{ID: "a", Name: "run", Arguments: `{"z": 1}`}}},
			{Role: RoleTool, CallID: "a"},
		},
	})
	body := server.Requests()[0].Body
	sameJSON(t, body, `{"model":"small","stream":true,"stream_options":{"include_usage":true},
		"tools":[{"type":"function","function":{"name":"run","description":"Runs.","parameters":`+schema+`}}],
		"messages":[{"role":"system","content":"be brief"},{"role":"user","content":"go"},
			{"role":"assistant","tool_calls":[{"id":"a","type":"function","function":{"name":"run","arguments":"{\"z\": 1}"}}]},
			{"role":"tool","tool_call_id":"a","content":""}]}`)
	if !strings.Contains(string(body), schema) {
		t.Errorf("the schema was reordered: %s", body)
	}
	if got, want := p.Info(), (Info{Name: "compat", Model: testModel}); got != want {
		t.Errorf("Info() = %v, want %v", got, want)
	}
}

func TestWhatIsSentBack(t *testing.T) {
	detail := func(fields string) string { return delta(`"reasoning_details":[{` + fields + `}]`) }
	called := func(name, arguments, extra string) string {
		return `"tool_calls":[{"id":"a","type":"function","function":{"name":"` + name + `","arguments":` + string(mustJSON(arguments)) + `}` + extra + `}]`
	}
	const signed = `,"extra_content":{"google":{"thought_signature":"c2ln"}}`
	ok := say("ok")
	tests := []struct {
		name, stream, shown, sent string
		nextModel                 string
	}{
		{
			name: "reasoning_content", stream: delta(`"reasoning_content":"a"`) + delta(`"reasoning_content":"b"`) + ok,
			shown: "ab", sent: `"content":"ok","reasoning_content":"ab"`,
		},
		{name: "empty reasoning_content", stream: delta(`"reasoning_content":""`) + ok, sent: `"content":"ok","reasoning_content":""`},
		{name: "reasoning as an object", stream: delta(`"reasoning":{"id":1}`) + ok, sent: `"content":"ok","reasoning":{"id":1}`},
		{
			name: "the same text in two fields", stream: delta(`"reasoning":"a","reasoning_details":[{"type":"reasoning.text","text":"a"}]`) + ok,
			shown: "a", sent: `"content":"ok","reasoning":"a","reasoning_details":[{"type":"reasoning.text","text":"a"}]`,
		},
		{
			name: "reasoning_details",
			stream: detail(`"type":"reasoning.text","index":0,"text":"a","signature":""`) + detail(`"type":"reasoning.text","index":0,"text":"b"`) +
				detail(`"type":"reasoning.text","index":0,"signature":"s"`) + detail(`"type":"reasoning.text","index":1,"text":"c"`) +
				detail(`"type":"reasoning.encrypted","data":"x"`) + detail(`"type":"reasoning.encrypted","data":"y"`) + ok,
			shown: "abc",
			sent: `"content":"ok","reasoning_details":[{"type":"reasoning.text","index":0,"text":"ab","signature":"s"},
				{"type":"reasoning.text","index":1,"text":"c"},{"type":"reasoning.encrypted","data":"x"},{"type":"reasoning.encrypted","data":"y"}]`,
		},
		{
			name: "extra_content in pieces", stream: delta(`"extra_content":{"g":{"a":1}}`) + delta(`"extra_content":{"g":{"b":"s"}}`) + ok,
			sent: `"content":"ok","extra_content":{"g":{"a":1,"b":"s"}}`,
		},
		{name: "extra_content on a call", stream: delta(called("run", "{}", signed)), sent: called("run", "{}", signed)},
		{name: "extra_content after a call", stream: piece(0, "a", "run", "{}") + delta(`"tool_calls":[{"index":0`+signed+`}]`), sent: called("run", "{}", signed)},
		{name: "to another model", stream: delta(`"reasoning":"a",` + called("run", "{}", signed)), nextModel: "large", shown: "a", sent: called("run", "{}", "")},
		{name: "arguments that aren't JSON", stream: piece(0, "a", "run", `{"x`), sent: called("run", `{"invalid_arguments":"{\"x"}`, "")},
		{name: "arguments that are no object", stream: piece(0, "a", "run", `[1]`), sent: called("run", `{"invalid_arguments":"[1]"}`, "")},
		{name: "no arguments", stream: piece(0, "a", "run", ""), sent: called("run", "{}", "")},
		{name: "no name", stream: piece(0, "a", "", "{}"), sent: called("unnamed", "{}", "")},
		{name: "a name that no tool may have", stream: piece(0, "a", "fs.read<|", "{}"), sent: called("fs_read__", "{}", "")},
		{name: "empty message", stream: say("\n"), sent: `"content":"(no reply)"`},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			p, _ := serve(t, Config{}, fakemodel.SSE(tt.stream+done))
			var stored Message
			if err := json.Unmarshal(mustJSON(complete(t.Context(), t, p, hello).Message), &stored); err != nil {
				t.Fatal(err)
			}
			if stored.Reasoning != tt.shown {
				t.Errorf("reasoning = %q, want %q", stored.Reasoning, tt.shown)
			}

			history := []Message{stored}
			for _, c := range stored.Calls {
				history = append(history, Message{Role: RoleTool, CallID: c.ID, Text: "done"})
			}
			p, server := serve(t, Config{Model: tt.nextModel}, fakemodel.Say("ok"))
			complete(t.Context(), t, p, Request{Messages: history})
			var body struct{ Messages []json.RawMessage }
			if err := json.Unmarshal(server.Requests()[0].Body, &body); err != nil {
				t.Fatal(err)
			}
			sameJSON(t, body.Messages[0], `{"role":"assistant",`+tt.sent+`}`)
		})
	}
}

func TestBadRequestIsNotSent(t *testing.T) {
	for want, req := range map[string]Request{
		`unknown role "robot"`:    {Messages: []Message{{Role: "robot"}}},
		`tool "run" are not JSON`: {Tools: []Tool{{Name: "run", Parameters: json.RawMessage("{")}}},
	} {
		p, server := serve(t, Config{})
		if _, err := p.Complete(t.Context(), req, nil); err == nil || !strings.Contains(err.Error(), want) || len(server.Requests()) > 0 {
			t.Errorf("got %v after %d requests, want %q and none", err, len(server.Requests()), want)
		}
	}
}
