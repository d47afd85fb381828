package provider

import (
	"fmt"
	"net/http"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/berth/berth/internal/fakemodel"
	"github.com/berth/berth/internal/proptest"
)

func TestReplies(t *testing.T) {
	sse := fakemodel.SSE
	hi, stop := say("hi"), finish("stop")
	usage := func(out int) string {
		return fmt.Sprintf(`"usage":{"prompt_tokens":9,"completion_tokens":%d,"prompt_tokens_details":{"cached_tokens":4}}`, out)
	}
	tests := []struct {
		name  string
		turn  fakemodel.Turn
		text  string
		calls []Call
		usage Usage
		cut   bool
	}{
		{name: "comments and pings", turn: sse(": wait\n\nevent: ping\ndata: ping\n\ndata:\n\n" + hi + ":\n" + stop + done), text: "hi"},
		{name: "CRLF and a BOM", turn: sse("\ufeff" + strings.ReplaceAll(hi+stop+done, "\n", "\r\n")), text: "hi"},
		{name: "no space after the colon", turn: sse(strings.ReplaceAll(hi+stop+done, "data: ", "data:")), text: "hi"},
		{name: "mislabelled stream", turn: fakemodel.Status(200, http.Header{"Content-Type": {"application/json"}}, hi+done), text: "hi"},
		{name: "finish reason without DONE", turn: sse(hi + stop), text: "hi"},
		{name: "DONE without finish reason", turn: sse(hi + done), text: "hi"},
		{name: "last event not closed", turn: sse(hi + strings.TrimSpace(stop)), text: "hi"},
		{name: "hang-up after the finish", turn: then(hi+stop, hangUp), text: "hi"},
		{name: "left open after DONE", turn: then(hi+done, fakemodel.Stall()), text: "hi"},
		{name: "null fields", turn: sse(data(`{"error":null,"usage":null,"choices":[{"delta":{"content":null,"tool_calls":null}}]}`) + hi + done), text: "hi"},
		{name: "content in parts", turn: sse(delta(`"content":[{"type":"text","text":"hi"}]`) + stop), text: "hi"},
		{name: "refusal", turn: sse(delta(`"refusal":"no"`) + stop), text: "no"},
		{name: "empty message", turn: sse(stop + done)},
		{name: "token limit", turn: sse(piece(0, "a", "f", `{"x`) + finish("length") + done), calls: []Call{{ID: "a", Name: "f", Arguments: `{"x`}}, cut: true},
		{name: "usage without choices", turn: sse(hi + stop + data(`{"choices":[],`+usage(2)+`}`) + done), text: "hi", usage: Usage{InputTokens: 9, OutputTokens: 2, CachedTokens: 4}},
		{
			name: "growing usage",
			turn: sse(data(`{"choices":[{"delta":{"content":"h"}}],`+usage(1)+`}`) + data(`{"choices":[{"delta":{"content":"i"}}],`+usage(2)+`}`) + stop + done),
			text: "hi", usage: Usage{InputTokens: 9, OutputTokens: 2, CachedTokens: 4},
		},
		{
			name: "one JSON body",
			turn: fakemodel.Status(200, nil, "\n"+`{"choices":[{"message":{"content":"hi","tool_calls":[
				{"id":"a","function":{"name":"f","arguments":"{}"}},{"id":"b","function":{"name":"f","arguments":{"x":1}}}]}}],`+usage(2)+`}`),
			text: "hi", usage: Usage{InputTokens: 9, OutputTokens: 2, CachedTokens: 4},
			calls: []Call{{ID: "a", Name: "f", Arguments: "{}"}, {ID: "b", Name: "f", Arguments: `{"x":1}`}},
		},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			p, _ := serve(t, Config{}, tt.turn)
			want := Reply{Message: Message{Role: RoleAssistant, Text: tt.text, Calls: tt.calls}, Usage: tt.usage, Cut: tt.cut}
			if got := complete(t.Context(), t, p, hello); !reflect.DeepEqual(got, want) {
				t.Errorf("got  %+v\nwant %+v", got, want)
			}
		})
	}
}

func TestCalls(t *testing.T) {
	const x, y, none = `{"x":1}`, `{"y":2}`, -1
	call := func(id, name, arguments string) Call { return Call{ID: id, Name: name, Arguments: arguments} }
	one, two := []Call{call("a", "run", x)}, []Call{call("a", "run", x), call("b", "run", y)}
	tests := []struct {
		name, stream string
		want         []Call
	}{
		{"both at index 0", piece(0, "a", "run", x) + piece(0, "b", "run", y), two},
		{"no index", piece(none, "a", "run", x) + piece(none, "b", "run", "") + piece(none, "", "", y), two},
		{"no id", piece(0, "", "run", x) + piece(1, "", "run", y), []Call{call("new", "run", x), call("new", "run", y)}},
		{"neither", piece(none, "", "run", x) + piece(none, "", "run", x), []Call{call("new", "run", x), call("new", "run", x)}},
		{"duplicate ids", piece(0, "a", "run", x) + piece(1, "a", "run", y), []Call{call("a", "run", x), call("new", "run", y)}},
		{"interleaved", piece(0, "a", "run", "") + piece(1, "b", "run", "") + piece(1, "", "", y) + piece(0, "", "", x), two},
		{"interleaved at index 0", piece(0, "a", "run", "") + piece(0, "b", "run", "") + piece(0, "a", "", x) + piece(0, "b", "", y), two},
		{"sparse indexes", piece(7, "a", "run", x) + piece(1<<30, "b", "run", y), two},
		{"head repeated", piece(0, "a", "run", x[:3]) + piece(0, "a", "run", x[3:]) + piece(0, "a", "run", ""), one},
		{"whole call repeated", piece(0, "a", "run", x[:3]) + piece(0, "", "", x[3:]) + piece(0, "a", "run", x), one},
		{"name in pieces", piece(0, "a", "r", "") + piece(0, "", "un", "") + piece(0, "", "", x), one},
		{"late id", piece(0, "", "run", "") + piece(0, "a", "", x), one},
		{"fresh id on each piece", piece(0, "a", "run", "") + piece(0, "b", "", x[:3]) + piece(0, "c", "run", x[3:]), one},
		{"fresh index on each piece", piece(0, "a", "run", "") + piece(1, "", "", x[:3]) + piece(2, "", "", x[3:]), one},
		{"empty piece", piece(0, "a", "run", x) + piece(1, "", "", ""), one},
		{"finish after each call", piece(0, "a", "run", x) + finish("tool_calls") + piece(1, "b", "run", y), two},
		{"not JSON", piece(0, "a", "run", "{oops") + piece(0, "b", "other", y), []Call{call("a", "run", "{oops"), call("b", "other", y)}},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			p, _ := serve(t, Config{}, fakemodel.SSE(tt.stream+finish("stop")+done))
			if got := hideNewIDs(t, complete(t.Context(), t, p, hello).Message.Calls); !reflect.DeepEqual(got, tt.want) {
				t.Errorf("got  %+v\nwant %+v", got, tt.want)
			}
		})
	}
}

func TestAnySplittingGivesTheSameReply(t *testing.T) {
	turns := make(chan fakemodel.Turn, 1)
	server := fakemodel.StartFunc(func(fakemodel.Request) fakemodel.Turn { return <-turns })
	defer server.Close()
	p := newProvider(t, Config{BaseURL: server.URL(), Model: testModel})
	text := rapid.OneOf(rapid.String(), rapid.StringOf(rapid.RuneFrom([]rune("{}\"\\ \né"))))

	proptest.Check(t, func(t *rapid.T) {
		split := func(s string) (pieces []string) {
			for rest := []rune(s); len(rest) > 0; {
				n := rapid.IntRange(1, len(rest)).Draw(t, "piece")
				pieces, rest = append(pieces, string(rest[:n])), rest[n:]
			}
			return pieces
		}
		want := Message{Role: RoleAssistant, Reasoning: text.Draw(t, "reasoning"), Text: text.Draw(t, "text")}
		var stream strings.Builder
		for _, s := range split(want.Reasoning) {
			stream.WriteString(delta(`"reasoning":` + string(mustJSON(s))))
			want.Replay = fmt.Appendf(nil, `{"provider":"compat","model":"small","fields":{"reasoning":%s}}`, mustJSON(want.Reasoning))
		}
		for _, s := range split(want.Text) {
			stream.WriteString(say(s))
		}

		indexes := rapid.SampledFrom([]string{"counted", "zero", "none"}).Draw(t, "indexes")
		ids := rapid.SampledFrom([]string{"unique", "same", "none"}).Draw(t, "ids")
		repeats := rapid.SampledFrom([]string{"nothing", "id", "id and name"}).Draw(t, "repeats")
		for i := range rapid.IntRange(0, 3).Draw(t, "calls") {
			index := map[string]int{"counted": i, "zero": 0, "none": -1}[indexes]
			id := map[string]string{"unique": fmt.Sprint("id", i), "same": "id"}[ids]
			call := Call{ID: id, Name: "execute", Arguments: fmt.Sprintf(`{"n":{"i":%d},"script":%s}`, i, mustJSON(text.Draw(t, "script")))}
			if id == "" || ids == "same" && i > 0 {
				call.ID = "new"
			}
			want.Calls = append(want.Calls, call)

			name := call.Name
			stream.WriteString(piece(index, id, name, ""))
			if repeats != "id and name" {
				name = ""
			}
			if repeats == "nothing" {
				id = ""
			}
			for _, s := range split(call.Arguments) {
				stream.WriteString(piece(index, id, name, s))
			}
		}
		stream.WriteString(rapid.SampledFrom([]string{done, finish("stop"), finish("tool_calls") + done}).Draw(t, "end"))

		raw, size := delta(`"role":"assistant"`)+stream.String(), rapid.IntRange(1, 512).Draw(t, "write")
		turns <- func(w http.ResponseWriter, _ *http.Request) {
			for ; raw != ""; raw = raw[min(size, len(raw)):] {
				fmt.Fprint(w, raw[:min(size, len(raw))])
				w.(http.Flusher).Flush()
			}
		}
		got := complete(t.Context(), t, p, hello).Message
		got.Calls = hideNewIDs(t, got.Calls)
		if !reflect.DeepEqual(got, want) {
			t.Fatalf("got  %+v\nwant %+v", got, want)
		}
	})
}

func TestOpaqueReasoningGoesBackUnseen(t *testing.T) {
	first := fakemodel.SSE(delta(`"reasoning_opaque":"sealed"`) + delta(`"reasoning_text":"Hm."`) + say("hi") + finish("stop") + done)
	p, server := serve(t, Config{}, first, fakemodel.Say("ok"))
	m := complete(t.Context(), t, p, hello).Message
	complete(t.Context(), t, p, extend(t, hello, m))
	if body := string(server.Requests()[1].Body); m.Reasoning != "Hm." || !strings.Contains(body, `"reasoning_opaque":"sealed"`) {
		t.Errorf("showed %q and sent %s", m.Reasoning, body)
	}
}
