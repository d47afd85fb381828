package provider

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/internal/fakemodel"
)

func TestContractFailures(t *testing.T) {
	refuse, fail := fakemodel.Refuse, fakemodel.Fail
	unfinished := thoughtful
	unfinished.Unfinished = true
	tests := []struct {
		name      string
		turn      fakemodel.Turn
		want      string
		temporary bool
		wait      time.Duration
	}{
		{"hang-up", hangUp, "no answer", true, 0},
		{"503", refuse(503, "", "Busy"), "Busy", true, 0},
		{"rate limit", fakemodel.Status(429, http.Header{"Retry-After": {"3"}}, `{"error":{"code":"rate_limit_exceeded"}}`), "429", true, 3 * time.Second},
		{"rate limit on tokens", refuse(429, "", "Input exceeds the token limit per minute"), "429", true, 0},
		{"rate limit in the stream", fail("rate_limit_exceeded", "Please try again in 1.5s."), "try again", true, 1500 * time.Millisecond},
		{"server error in the stream", fail("server_error", "Oops"), "Oops", true, 0},
		{"no last event", unfinished.Turn(), "broke off", true, 0},
		{"garbled event", fakemodel.SSE(data("{oops")), "unreadable", true, 0},
		{"quota", refuse(429, "insufficient_quota", ""), "quota is spent", false, 0},
		{"quota in the stream", fail("insufficient_quota", ""), "quota is spent", false, 0},
		{"usage limit", fakemodel.Status(429, nil, `{"error":{"type":"usage_limit_reached","resets_at":1136203200}}`), "until 2006-01-02 12:00 UTC", false, 0},
		{"invalid prompt", refuse(400, "invalid_prompt", "Flagged"), "Flagged", false, 0},
		{"invalid prompt in the stream", fail("invalid_prompt", "Flagged"), "Flagged", false, 0},
		{"content filter", fakemodel.Reply{Text: "So", Finish: "content_filter"}.Turn(), "content filter", false, 0},
		{"unknown model", refuse(400, "model_not_supported", ""), "--model", false, 0},
		{"other JSON", fakemodel.Status(200, nil, `{"status":"up"}`), "--base-url", false, 0},
		{
			"effort level", fakemodel.Status(400, nil, `{"error":{"code":"unsupported_value","param":"reasoning.effort","message":"Not 'low'."}}`),
			"--reasoning-effort", false, 0,
		},
	}
	for _, s := range subjects {
		t.Run(s.name, func(t *testing.T) {
			for _, tt := range tests {
				p, server := s.serve(t, Config{ReasoningEffort: "low"}, tt.turn)
				err := failure(t, p)
				if !strings.Contains(err.Message, tt.want) || err.Temporary != tt.temporary || err.RetryAfter != tt.wait || err.Overflow || len(server.Requests()) != 1 {
					t.Errorf("%s: got %#v after %d requests", tt.name, err, len(server.Requests()))
				}
			}
		})
	}
}

func TestContractOverflow(t *testing.T) {
	for _, s := range subjects {
		t.Run(s.name, func(t *testing.T) {
			for _, f := range []struct{ code, text string }{
				{"context_length_exceeded", "No."},
				{"model_max_prompt_tokens_exceeded", "No."},
				{"", "Your input exceeds the context window of this model."},
				{"", "This model's maximum context length is 8192 tokens."},
				{"", "prompt is too long: 210000 tokens > 200000 maximum"},
				{"", "Input is too long for requested model."},
				{"", "The input token count (2000000) exceeds the maximum number of tokens allowed"},
				{"", "the request exceeds the available context size"},
				{"", "Context size has been exceeded."},
				{"", "This model's maximum prompt length is 131072"},
			} {
				turns := []fakemodel.Turn{fakemodel.Refuse(400, f.code, f.text), fakemodel.Refuse(500, f.code, f.text), fakemodel.Fail(f.code, f.text), fakemodel.Refuse(413, "", "")}
				p, _ := s.serve(t, Config{}, turns...)
				for range turns {
					if err := failure(t, p); !err.Overflow || err.Temporary {
						t.Errorf("%+v: got %#v", f, err)
					}
				}
			}
		})
	}
}

type refreshError bool

func (refreshError) Error() string     { return "no refresh" }
func (e refreshError) Temporary() bool { return bool(e) }

func TestContractRefresh(t *testing.T) {
	const stale, alsoStale = "stale-token-1", "stale-token-2"
	for _, s := range subjects {
		t.Run(s.name, func(t *testing.T) {
			advice := map[bool]string{true: "coordinator login " + s.name, false: "OPENAI_API_KEY"}[s.name == "codex" || s.name == "copilot"]
			for _, tt := range []struct {
				name, next string
				err        error
				requests   int
				want       string
				temporary  bool
			}{
				{"refreshed", testKey, nil, 2, "", false},
				{"refused again", alsoStale, nil, 2, advice, false},
				{"a line break", "a\nb", nil, 1, advice, false},
				{"a final error", "", errors.New("log in again"), 1, "log in again", false},
				{"one that says it is final", "", refreshError(false), 1, "no refresh", false},
				{"a temporary error", "", fmt.Errorf("refresh: %w", refreshError(true)), 1, "no refresh", true},
			} {
				l := &login{token: stale, next: tt.next, err: tt.err}
				p, server := s.serve(t, Config{Credentials: l}, fakemodel.Say("ok"))
				if tt.want == "" {
					complete(t.Context(), t, p, hello)
				} else if err := failure(t, p); !strings.Contains(err.Message, tt.want) || strings.Contains(err.Message, "stale") ||
					err.Temporary != tt.temporary || tt.err != nil && !errors.Is(err, tt.err) {
					t.Errorf("%s: got %#v", tt.name, err)
				}
				if n := len(server.Requests()); n != tt.requests || !slices.Equal(l.rejected, []string{stale}) {
					t.Errorf("%s: made %d requests and rejected %q", tt.name, n, l.rejected)
				}
			}
		})
	}
}

func TestContractStallAndCancel(t *testing.T) {
	for _, s := range subjects {
		t.Run(s.name, func(t *testing.T) {
			p, _ := s.serve(t, Config{StallTimeout: 50 * time.Millisecond}, then("", forever(data(`{"type":"keepalive"}`))))
			if err := failure(t, p); !err.Temporary || !strings.Contains(err.Message, "stalled") {
				t.Errorf("got %#v, want a temporary stall", err)
			}
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			p, _ = s.serve(t, Config{}, thoughtful.Turn())
			if _, err := p.Complete(ctx, hello, func(Delta) { cancel() }); !errors.Is(err, context.Canceled) {
				t.Errorf("got %#v, want context.Canceled", err)
			}
		})
	}
}

func TestContractBadConfig(t *testing.T) {
	for _, s := range subjects {
		t.Run(s.name, func(t *testing.T) {
			cfg := Config{BaseURL: "http://127.0.0.1/v1", Model: testModel}
			if _, err := s.open(cfg); (s.name == "codex" || s.name == "copilot") != strings.Contains(fmt.Sprint(err), "coordinator login "+s.name) {
				t.Errorf("with no token, got %v", err)
			}
			cfg.Credentials, cfg.ReasoningEffort = &login{}, "hard"
			if _, err := s.open(cfg); !strings.Contains(fmt.Sprint(err), `--reasoning-effort "hard"`) {
				t.Errorf("with an unknown effort, got %v", err)
			}
		})
	}
}
