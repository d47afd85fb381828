package provider

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/berth/berth/internal/fakemodel"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	testKey   = "sk-secret-0123456789"
	testModel = "small"
	done      = "data: [DONE]\n\n"
)

var hello = Request{Messages: []Message{{Role: RoleUser, Text: "hello"}}}

// fataler is what testing.T and rapid.T share.
type fataler interface {
	Helper()
	Fatalf(format string, args ...any)
}

// serve returns a provider whose service plays turns. Its BaseURL is a suffix.
func serve(t *testing.T, cfg Config, turns ...fakemodel.Turn) (Provider, *fakemodel.Server) {
	t.Helper()
	server := fakemodel.Start(turns...)
	t.Cleanup(server.Close)
	cfg.BaseURL, cfg.Model = server.URL()+cfg.BaseURL, cmp.Or(cfg.Model, testModel)
	return newProvider(t, cfg), server
}

func newProvider(t fataler, cfg Config) Provider {
	t.Helper()
	p, err := NewCompat(cfg)
	if err != nil {
		t.Fatalf("NewCompat: %v", err)
	}
	return p
}

// complete also checks that the deltas add up to the reply.
func complete(ctx context.Context, t fataler, p Provider, req Request) Reply {
	t.Helper()
	streamed := map[Delta]string{}
	reply, err := p.Complete(ctx, req, func(d Delta) { streamed[Delta{Kind: d.Kind, Call: d.Call}] += d.Text })
	if err != nil {
		t.Fatalf("Complete: %v", err)
	}
	want := map[Delta]string{{Kind: DeltaText}: reply.Message.Text, {Kind: DeltaReasoning}: reply.Message.Reasoning}
	for i, c := range reply.Message.Calls {
		want[Delta{Kind: DeltaArguments, Call: i}] = c.Arguments
	}
	for part, text := range want {
		if streamed[part] != text {
			t.Fatalf("streamed %q as %+v, but the reply has %q", streamed[part], part, text)
		}
	}
	return reply
}

// failure returns the error of an attempt that must fail and give no reply.
func failure(t *testing.T, p Provider) *Error {
	t.Helper()
	reply, err := p.Complete(t.Context(), hello, nil)
	e, ok := errors.AsType[*Error](err)
	if !ok || !reflect.DeepEqual(reply, Reply{}) {
		t.Fatalf("got %+v and error %v, want only an *Error", reply, err)
	}
	return e
}

// hideNewIDs checks that ids are unique, and replaces the generated ones with "new".
func hideNewIDs(t fataler, calls []Call) []Call {
	t.Helper()
	calls = slices.Clone(calls)
	seen := map[string]bool{"": true}
	for i, c := range calls {
		if seen[c.ID] {
			t.Fatalf("call %d has the empty or repeated id %q", i, c.ID)
		}
		seen[c.ID] = true
		if strings.HasPrefix(c.ID, "call_") {
			calls[i].ID = "new"
		}
	}
	return calls
}

func sameJSON(t *testing.T, got json.RawMessage, want string) {
	t.Helper()
	var g, w any
	if err := errors.Join(json.Unmarshal(got, &g), json.Unmarshal([]byte(want), &w)); err != nil || !reflect.DeepEqual(g, w) {
		t.Errorf("got  %s\nwant %s\nerror %v", got, want, err)
	}
}

func data(payload string) string { return "data: " + payload + "\n\n" }

func delta(fields string) string { return data(`{"choices":[{"delta":{` + fields + `}}]}`) }

func say(text string) string { return delta(`"content":` + string(mustJSON(text))) }

func finish(reason string) string {
	return data(fmt.Sprintf(`{"choices":[{"delta":{},"finish_reason":%q}]}`, reason))
}

// piece is an event with part of a call. It omits a negative index and empty strings.
func piece(index int, id, name, arguments string) string {
	var call struct {
		Index    *int   `json:"index,omitempty"`
		ID       string `json:"id,omitempty"`
		Function struct {
			Name      string `json:"name,omitempty"`
			Arguments string `json:"arguments,omitempty"`
		} `json:"function"`
	}
	if index >= 0 {
		call.Index = &index
	}
	call.ID, call.Function.Name, call.Function.Arguments = id, name, arguments
	return delta(`"tool_calls":[` + string(mustJSON(call)) + `]`)
}

// then sends head, and leaves the rest of the response to next.
func then(head string, next fakemodel.Turn) fakemodel.Turn {
	return func(w http.ResponseWriter, r *http.Request) {
		fakemodel.SSE(head)(w, r)
		if http.NewResponseController(w).Flush() == nil {
			next(w, r)
		}
	}
}

// forever repeats text until the client leaves.
func forever(text string) fakemodel.Turn {
	return func(w http.ResponseWriter, _ *http.Request) {
		for {
			if _, err := fmt.Fprint(w, text); err != nil || http.NewResponseController(w).Flush() != nil {
				return
			}
		}
	}
}

func hangUp(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }
