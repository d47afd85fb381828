package fakemodel

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"iter"
	"net/http"
	"regexp"
	"slices"
	"time"
	"unicode/utf8"
)

const (
	eventStream = "text/event-stream"

	minPiece  = 12  // bytes in a piece of a short text
	maxPieces = 256 // pieces of a long one
)

var endsStream = regexp.MustCompile(`^\[DONE]$|"finish_reason":|^\{"type":"response\.(completed|incomplete)"`)

// A Reply is a well-formed answer. Its usage is always 100 tokens in, of which
// 10 are cached, and 20 out.
type Reply struct {
	Reasoning string
	Text      string
	Calls     []Call

	// Finish is the finish reason: by default "tool_calls" with calls, and
	// "stop" without. For Responses, "length" and "content_filter" make it incomplete.
	Finish string

	// Unfinished leaves out the events that end the stream.
	Unfinished bool

	// Pace is the pause between chunks.
	Pace time.Duration
}

// A Call is a tool call. An empty ID is made unique each time it is sent.
type Call struct {
	ID        string
	Name      string
	Arguments string
}

// Execute returns a call of the execute tool.
func Execute(script string) Call {
	return Call{Name: "execute", Arguments: encode(map[string]string{"script": script})}
}

// Turn streams the reply in small chunks, in the API that the request came by.
func (r Reply) Turn() Turn {
	return func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set("Content-Type", eventStream)
		var events []string
		if parsed, ok := req.Context().Value(requestKey{}).(Request); ok && req.URL.Path == responsesRoute {
			events = r.responseEvents(parsed)
		} else {
			events = r.events()
		}
		if r.Unfinished {
			events = slices.DeleteFunc(events, endsStream.MatchString)
		}
		for _, data := range events {
			fmt.Fprintf(w, "data: %s\n\n", data)
			if http.NewResponseController(w).Flush() != nil {
				return
			}
			select {
			case <-req.Context().Done():
				return
			case <-time.After(r.Pace):
			}
		}
	}
}

// events returns the data of each event in a Chat Completions stream.
func (r Reply) events() []string {
	var events []string
	id, finish := "chatcmpl-"+rand.Text(), "stop"
	add := func(choices []choice, u *usage) {
		events = append(events, encode(chunk{ID: id, Object: "chat.completion.chunk", Choices: choices, Usage: u}))
	}
	extend := func(d delta) { add([]choice{{Delta: d}}, nil) }

	extend(delta{Role: "assistant"})
	for piece := range pieces(r.Reasoning) {
		extend(delta{Reasoning: piece})
	}
	for piece := range pieces(r.Text) {
		extend(delta{Content: piece})
	}
	for i, c := range r.Calls {
		finish = "tool_calls"
		head := toolCall{Index: i, ID: cmp.Or(c.ID, "call_"+rand.Text()), Type: "function", Function: function{Name: c.Name}}
		extend(delta{ToolCalls: []toolCall{head}})
		for piece := range pieces(c.Arguments) {
			extend(delta{ToolCalls: []toolCall{{Index: i, Function: function{Arguments: piece}}}})
		}
	}
	add([]choice{{Finish: cmp.Or(r.Finish, finish)}}, nil)
	add([]choice{}, &usage{Prompt: 100, Completion: 20, Total: 120, Details: usageDetails{Cached: 10}})
	return append(events, "[DONE]")
}

// pieces cuts s between characters.
func pieces(s string) iter.Seq[string] {
	size := max(minPiece, len(s)/maxPieces)
	return func(yield func(string) bool) {
		for rest := s; rest != ""; {
			n := min(size, len(rest))
			for n < len(rest) && !utf8.RuneStart(rest[n]) {
				n++
			}
			if !yield(rest[:n]) {
				return
			}
			rest = rest[n:]
		}
	}
}
