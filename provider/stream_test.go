package provider

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// The clock here is synctest's, so minutes pass at once.
func TestWhatTheStallTimeoutCounts(t *testing.T) {
	tests := []struct {
		name         string
		gap, reading time.Duration
		progress     progress
		want         error
	}{
		{name: "a reply longer than the timeout", gap: 4 * time.Minute, progress: progressMore},
		{name: "a slow reader", reading: time.Hour, progress: progressMore},
		{name: "a long gap", gap: 6 * time.Minute, progress: progressMore, want: errStalled},
		{name: "keep-alives", gap: 2 * time.Minute, progress: progressNone, want: errStalled},
		{name: "a gap after the finish", gap: time.Minute, progress: progressClosing, want: errStalled},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				e := &endpoint{stall: defaultStallTimeout}
				ctx, watch := watchForStall(t.Context(), e.stall)
				defer watch.close()
				r, w := io.Pipe()
				defer r.Close()
				go func() {
					defer w.Close()
					for range 4 {
						select {
						case <-ctx.Done():
							w.CloseWithError(errStalled)
							return
						case <-time.After(tt.gap):
							_, _ = io.WriteString(w, say("hi"))
						}
					}
				}()
				err := e.readEvents(&http.Response{Body: r}, watch, func(event) (progress, error) {
					<-time.After(tt.reading)
					return tt.progress, nil
				})
				if !errors.Is(err, tt.want) || tt.want == nil && ctx.Err() != nil {
					t.Errorf("got %v and context error %v, want %v", err, ctx.Err(), tt.want)
				}
			})
		})
	}
}

// A cannedResponse answers every request with the same status and body, and uses no network.
type cannedResponse struct {
	status int
	body   []byte
}

func (c cannedResponse) RoundTrip(req *http.Request) (*http.Response, error) {
	return &http.Response{
		StatusCode: c.status, Header: http.Header{"Content-Type": {"text/event-stream"}},
		Body: io.NopCloser(bytes.NewReader(c.body)), Request: req,
	}, req.Body.Close()
}

// FuzzResponse gives the same bytes to the readers of both APIs, of embeddings and of error bodies.
// Each must return an [*Error] without the key, or a result that can be used.
func FuzzResponse(f *testing.F) {
	for _, events := range [][]string{
		{
			`{"choices":[{"delta":{"content":"a","reasoning_details":[{"type":"reasoning.text","text":"r","index":0}]}}]}`,
			`{"choices":[{"delta":{"tool_calls":[{"index":0,"id":"c","function":{"name":"f","arguments":"{"}}]}}]}`,
			`{"choices":[{"delta":{"tool_calls":[{"function":{"arguments":"}"}}]},"finish_reason":"tool_calls"}]}`, "[DONE]",
		},
		{
			`{"type":"response.output_item.done","item":{"type":"reasoning","id":"r","encrypted_content":"x"}}`,
			`{"type":"response.output_text.delta","item_id":"m","output_index":1,"delta":"a"}`,
			`{"type":"response.output_item.done","item":{"type":"function_call","call_id":"c","name":"f","arguments":"{}"}}`,
			`{"type":"response.completed","response":{"status":"completed","usage":{"input_tokens":1}}}`,
		},
	} {
		f.Add([]byte("data: "+strings.Join(events, "\n\ndata: ")+"\n\n"), false)
	}
	f.Add([]byte(`{"data":[{"index":0,"embedding":"AACAPw=="}],"usage":{"prompt_tokens":1}}`), false)
	f.Add([]byte(`{"error":{"message":"bad key `+testKey+`, try again in 2s","code":429}}`), true)

	f.Fuzz(func(t *testing.T, body []byte, failed bool) {
		response := cannedResponse{http.StatusOK, body}
		if failed {
			response.status = http.StatusBadRequest
		}
		cfg := Config{BaseURL: "http://model.test", APIKey: testKey, Model: testModel, HTTPClient: &http.Client{Transport: response}}
		succeeded := func(err error) bool {
			if _, ok := errors.AsType[*Error](err); err != nil && (!ok || strings.Contains(err.Error(), testKey)) {
				t.Errorf("got the error %#v", err)
			}
			return err == nil
		}
		for _, open := range []func(Config) (Provider, error){NewCompat, NewOpenAI} {
			p, err := open(cfg)
			if err != nil {
				t.Fatal(err)
			}
			reply, err := p.Complete(t.Context(), hello, nil)
			if !succeeded(err) {
				continue
			}
			// The reply must survive being stored, and being sent back in the next request.
			if _, err := json.Marshal(reply.Message); err != nil {
				t.Error(err)
			}
			if _, err := p.Complete(t.Context(), Request{Messages: []Message{reply.Message}}, nil); err != nil {
				t.Error(err)
			}
		}
		embedder, err := NewEmbedder(cfg)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := embedder.Embed(t.Context(), []string{"a"}); succeeded(err) && len(got.Vectors) != 1 {
			t.Errorf("got %d vectors for one text", len(got.Vectors))
		}
	})
}
