package fakemodel

import (
	"io"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
)

func post(t *testing.T, s *Server, body string) (status int, answer string) {
	t.Helper()
	res, err := http.Post(s.URL()+"/chat/completions", "application/json", strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	defer res.Body.Close()
	data, err := io.ReadAll(res.Body)
	if err != nil {
		t.Fatal(err)
	}
	return res.StatusCode, string(data)
}

func TestTheSDKReadsAReply(t *testing.T) {
	call := Execute(`return "é"`)
	s := Start(Reply{Text: "Looking at the café’s menu.", Calls: []Call{call, call}}.Turn())
	defer s.Close()
	chat := openai.NewChatCompletionService(option.WithBaseURL(s.URL()))
	stream := chat.NewStreaming(t.Context(), openai.ChatCompletionNewParams{
		Model: "small", Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage("hi")},
	})
	defer stream.Close()
	var got openai.ChatCompletionAccumulator
	for stream.Next() {
		got.AddChunk(stream.Current())
	}
	if err := stream.Err(); err != nil {
		t.Fatal(err)
	}
	m := got.Choices[0].Message
	if m.Content != "Looking at the café’s menu." || got.Choices[0].FinishReason != "tool_calls" || len(m.ToolCalls) != 2 ||
		m.ToolCalls[0].ID == m.ToolCalls[1].ID || m.ToolCalls[1].Function.Arguments != call.Arguments {
		t.Errorf("got %+v", got.Choices[0])
	}
	if u := got.Usage; u.PromptTokens != 100 || u.CompletionTokens != 20 || u.PromptTokensDetails.CachedTokens != 10 {
		t.Errorf("usage = %+v", u)
	}
	if req := s.Requests()[0]; req.Model != "small" || !reflect.DeepEqual(req.Messages, []Message{{Role: "user", Content: "hi"}}) {
		t.Errorf("recorded %+v", req)
	}
}

func TestTurnsComeInOrder(t *testing.T) {
	s := Start(SSE("first"), Status(http.StatusTeapot, nil, "second"))
	defer s.Close()
	for _, step := range []struct {
		body, want string
		status     int
	}{{"{}", "first", 200}, {"{", "parse the request", 400}, {"{}", "second", 418}, {"{}", "no turn 3", 400}} {
		if status, answer := post(t, s, step.body); status != step.status || !strings.Contains(answer, step.want) {
			t.Errorf("got %d %q, want %d %q", status, answer, step.status, step.want)
		}
	}
}

func TestHistoryIsChecked(t *testing.T) {
	const (
		calls = `{"role":"assistant","tool_calls":[{"id":"a"},{"id":"b"}]}`
		a     = `{"role":"tool","tool_call_id":"a"}`
		b     = `{"role":"tool","tool_call_id":"b"}`
		user  = `{"role":"user"}`
	)
	s := StartFunc(func(Request) Turn { return Say("ok") })
	defer s.Close()
	for name, tt := range map[string]struct {
		history []string
		status  int
	}{
		"answered":             {[]string{user, calls, b, a, user, calls, a, b}, 200},
		"a missing result":     {[]string{calls, a}, 400},
		"a late result":        {[]string{calls, a, user, b}, 400},
		"two results":          {[]string{calls, a, b, b}, 400},
		"an image from a tool": {[]string{calls, a, strings.Replace(b, "}", `,"content":[{"type":"image_url"}]}`, 1)}, 400},
		"no call":              {[]string{user, a}, 400},
		"a repeated id":        {[]string{strings.Replace(calls, `"b"`, `"a"`, 1), a, a}, 400},
	} {
		if status, answer := post(t, s, `{"messages":[`+strings.Join(tt.history, ",")+`]}`); status != tt.status {
			t.Errorf("%s: got %d %s, want %d", name, status, answer, tt.status)
		}
	}
}

func TestCloseEndsAStall(t *testing.T) {
	s := Start(func(w http.ResponseWriter, r *http.Request) {
		w.(http.Flusher).Flush()
		Stall()(w, r)
	})
	res, err := http.Post(s.URL()+"/chat/completions", "application/json", strings.NewReader("{}"))
	if err != nil {
		t.Fatal(err)
	}
	defer res.Body.Close()
	s.Close()
	s.Close()
	if data, _ := io.ReadAll(res.Body); len(data) > 0 {
		t.Errorf("a stall sent %q", data)
	}
}

func TestPieces(t *testing.T) {
	for _, text := range []string{"", "a" + strings.Repeat("€", 20), strings.Repeat("é", 1<<20)} {
		got := slices.Collect(pieces(text))
		broken := slices.ContainsFunc(got, func(s string) bool { return !utf8.ValidString(s) })
		if strings.Join(got, "") != text || broken || len(got) > maxPieces+1 {
			t.Errorf("%d bytes came in %d pieces; a character was split: %v", len(text), len(got), broken)
		}
	}
}
