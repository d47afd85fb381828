package provider

import (
	"bytes"
	"encoding/json"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"pgregory.net/rapid"

	"github.com/berth/berth/internal/fakemodel"
	"github.com/berth/berth/internal/proptest"
)

func drawMessage(t *rapid.T, e *endpoint) Message {
	word := rapid.SampledFrom([]string{"", "a", "b", "<\"\n"})
	signed := func() json.RawMessage {
		return e.keepFields(map[string]json.RawMessage{"signature": mustJSON(word.Draw(t, "signature"))})
	}
	m := Message{
		Role: rapid.SampledFrom([]Role{RoleUser, RoleAssistant, RoleTool}).Draw(t, "role"),
		Text: word.Draw(t, "text"), CallID: word.Draw(t, "call"), Replay: signed(),
	}
	for range rapid.IntRange(0, 2).Draw(t, "parts") {
		m.Calls = append(m.Calls, Call{ID: word.Draw(t, "id"), Name: word.Draw(t, "name"), Arguments: word.Draw(t, "arguments"), Replay: signed()})
		m.Images = append(m.Images, Image{MediaType: word.Draw(t, "type"), Data: []byte(word.Draw(t, "data"))})
	}
	return m
}

func TestKeptJSONNeverChangesARequest(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		body := rapid.SampledFrom([]func(*attempt) json.RawMessage{chatBody, responsesBody}).Draw(t, "api")
		a := attempt{Request: Request{CacheKey: "key"}, endpoint: endpoint{model: testModel}, encoded: &encodedHistories{}}
		some := func(t *rapid.T) *Message {
			if len(a.Messages) == 0 {
				a.Messages = append(a.Messages, drawMessage(t, &a.endpoint))
			}
			return &a.Messages[rapid.IntRange(0, len(a.Messages)-1).Draw(t, "index")]
		}
		t.Repeat(map[string]func(*rapid.T){
			"append":   func(t *rapid.T) { a.Messages = append(a.Messages, drawMessage(t, &a.endpoint)) },
			"replace":  func(t *rapid.T) { *some(t) = drawMessage(t, &a.endpoint) },
			"compact":  func(*rapid.T) { a.Messages = a.Messages[len(a.Messages)/2:] },
			"system":   func(*rapid.T) { a.System += "s" },
			"features": func(*rapid.T) { a.features ^= featureReplay },
			"edit in place": func(t *rapid.T) {
				m, other := some(t), drawMessage(t, &a.endpoint)
				copy(m.Calls, other.Calls)
				for _, image := range m.Images {
					copy(image.Data, "z")
				}
			},
			"": func(t *rapid.T) {
				fresh := a
				fresh.encoded = &encodedHistories{}
				if got, want := body(&a), body(&fresh); !bytes.Equal(got, want) || !json.Valid(got) {
					t.Fatalf("sent %s\nwant %s", got, want)
				}
			},
		})
	})
}

func TestKeptJSONIsReusedBoundedAndForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var kept encodedHistories
		encoded := 0
		send := func(key string, texts ...string) {
			a := &attempt{Request: Request{CacheKey: key}, encoded: &kept}
			for _, text := range texts {
				a.Messages = append(a.Messages, Message{Role: RoleUser, Text: text})
			}
			requestBody(a, json.RawMessage(`{"a":1}`), "input", nil, func(_ *attempt, m []Message) []json.RawMessage {
				encoded++
				return []json.RawMessage{[]byte(m[0].Text)}
			})
		}
		large := strings.Repeat("1", maxEncoded)
		for _, step := range []struct {
			what  string
			wait  time.Duration
			key   string
			texts []string
			want  int
		}{
			{"the first turn", 0, "a", []string{"1", "2"}, 2},
			{"the next turn", keepEncodedFor - 1, "a", []string{"1", "2", "3"}, 1},
			{"a repeat", keepEncodedFor - 1, "a", []string{"1", "2", "3"}, 0},
			{"another conversation", 0, "b", []string{"1"}, 1},
			{"a history over the bound", 0, "c", []string{large}, 1},
			{"the same again", 0, "c", []string{large}, 1},
			{"a turn after a pause", keepEncodedFor + 1, "a", []string{"1", "2", "3"}, 3},
		} {
			time.Sleep(step.wait)
			synctest.Wait()
			encoded = 0
			send(step.key, step.texts...)
			if encoded != step.want {
				t.Errorf("%s encoded %d exchanges, want %d", step.what, encoded, step.want)
			}
		}
		time.Sleep(keepEncodedFor)
		synctest.Wait()
		if len(kept.byKey) != 0 || kept.size != 0 {
			t.Errorf("%d histories of %d bytes are still kept", len(kept.byKey), kept.size)
		}
	})
}

func TestKeptJSONGoesWithItsClient(t *testing.T) {
	p, _ := serve(t, Config{}, fakemodel.Say("hi"))
	complete(t.Context(), t, p, Request{Messages: hello.Messages, CacheKey: "key"})
	history := weak.Make(p.(*client).encoded.byKey["key"])
	if history.Value() == nil {
		t.Fatal("nothing was kept")
	}
	runtime.KeepAlive(p)
	runtime.GC()
	if history.Value() != nil {
		t.Error("the history outlives its client")
	}
}

// BenchmarkRequestBody encodes a history of 200 turns, each with 1 KB of output.
func BenchmarkRequestBody(b *testing.B) {
	var history []Message
	for range 200 {
		history = append(history,
			Message{Role: RoleAssistant, Calls: []Call{{ID: "id", Name: "execute", Arguments: `{"script":"return 1"}`}}},
			Message{Role: RoleTool, CallID: "id", Text: strings.Repeat("\tif name := \"berth\"; ok && size < max {\n", 25)})
	}
	for api, body := range map[string]func(*attempt) json.RawMessage{"chat": chatBody, "responses": responsesBody} {
		for name, key := range map[string]string{"cached": "key", "uncached": ""} {
			b.Run(api+"/"+name, func(b *testing.B) {
				a := &attempt{Request: Request{Messages: history, CacheKey: key}, encoded: &encodedHistories{}}
				body(a)
				for b.Loop() {
					body(a)
				}
			})
		}
	}
}
