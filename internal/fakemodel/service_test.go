package fakemodel

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/responses"
)

func TestTheSDKReadsAResponse(t *testing.T) {
	call := Execute("1")
	s := Start(Reply{Reasoning: "Hm.", Text: "Looking at the café’s menu.", Calls: []Call{call}}.Turn())
	defer s.Close()
	service := responses.NewResponseService(option.WithBaseURL(s.URL()))
	stream := service.NewStreaming(t.Context(), responses.ResponseNewParams{
		Model: "small", Reasoning: openai.ReasoningParam{Summary: openai.ReasoningSummaryAuto},
	})
	defer stream.Close()
	var got responses.Response
	for stream.Next() {
		got = stream.Current().Response
	}
	if err := stream.Err(); err != nil || len(got.Output) != 3 {
		t.Fatalf("got %+v, %v", got, err)
	}
	if got.Output[0].Summary[0].Text != "Hm." || got.OutputText() != "Looking at the café’s menu." ||
		got.Output[2].AsFunctionCall().Arguments != call.Arguments || got.Usage.InputTokensDetails.CachedTokens != 10 {
		t.Errorf("got %s", got.RawJSON())
	}
}

// Each case makes one change to a request that the service takes.
func TestRulesAreEnforced(t *testing.T) {
	reasoning := fmt.Sprintf(`{"type":"reasoning","id":"rs","summary":[],"encrypted_content":%q},`, item{ID: "rs"}.seal("m"))
	const (
		call   = `{"type":"function_call","id":"fc_after_rs","call_id":"a","name":"run"},`
		result = `{"type":"function_call_output","call_id":"a","output":"1"},`
	)
	good := map[string]string{
		"codex": "/responses\nAuthorization=Bearer t,ChatGPT-Account-Id=me\n" +
			`{"model":"m","stream":true,"store":false,"instructions":"Hi","prompt_cache_key":"k","input":[` + reasoning + call + result + `{"role":"user"}]}`,
		"copilot": "/chat/completions\nAuthorization=Bearer t,Openai-Intent=conversation-edits,X-Initiator=user\n" +
			`{"messages":[{"role":"user","content":[{"type":"text"}]}]}`,
	}
	for _, tt := range []struct {
		service, old, new string
		status            int
	}{
		{"codex", "", "", 200},
		{"codex", "/responses", "/chat/completions", 404},
		{"codex", "Bearer t", "Bearer u", 401},
		{"codex", "Id=me", "Id=you", 400},
		{"codex", `"stream":true,`, "", 400},
		{"codex", `"store":false,`, "", 400},
		{"codex", `"Hi"`, `""`, 400},
		{"codex", `"k"`, `""`, 400},
		{"codex", `"k"`, `"k","max_output_tokens":1`, 400},
		{"codex", `"m"`, `"other"`, 400},
		{"codex", reasoning, "", 400},
		{"codex", reasoning + call, call + reasoning, 400},
		{"codex", call + result, "", 400},
		{"codex", result, "", 400},
		{"codex", call + result, call + result + call + result, 400},
		{"copilot", "", "", 200},
		{"copilot", "conversation-edits", "chat", 400},
		{"copilot", "=user", "=agent", 400},
		{"copilot", `"user"`, `"assistant"`, 400},
		{"copilot", `"text"`, `"image_url"`, 400},
	} {
		s := Service{Name: tt.service, Token: "t", Account: "me"}.Start(Say("ok"))
		lines := strings.Split(strings.Replace(good[tt.service], tt.old, tt.new, 1), "\n")
		req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, s.URL()+lines[0], strings.NewReader(lines[2]))
		if err != nil {
			t.Fatal(err)
		}
		for header := range strings.SplitSeq(lines[1], ",") {
			name, value, _ := strings.Cut(header, "=")
			req.Header.Set(name, value)
		}
		res, err := http.DefaultClient.Do(req)
		if err != nil {
			t.Fatal(err)
		}
		res.Body.Close()
		s.Close()
		if res.StatusCode != tt.status {
			t.Errorf("%s with %q for %q: got %d, want %d", tt.service, tt.new, tt.old, res.StatusCode, tt.status)
		}
	}
}
