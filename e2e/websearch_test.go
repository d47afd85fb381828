package e2e

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

func TestWebSearchAppearsOnlyWhereConfigured(t *testing.T) {
	type query struct {
		Query      string `json:"query"`
		NumResults int    `json:"numResults,omitempty"`
	}
	exa := mcp.NewServer(&mcp.Implementation{Name: "search"}, nil)
	mcp.AddTool(exa, &mcp.Tool{Name: "web_search_exa"}, func(_ context.Context, _ *mcp.CallToolRequest, q query) (*mcp.CallToolResult, any, error) {
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: fmt.Sprint(q.NumResults, " hits for ", q.Query)}}}, nil, nil
	})
	var requests atomic.Int32
	handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { requests.Add(1); return exa }, nil)
	service := httptest.NewServer(handler)
	defer service.Close()
	flag := "--web-search-url=" + service.URL + "/hunter2/mcp?key=hunter2"

	u := cliNewUser(t, map[string]string{"s.js": `return webSearch({query: "tides", numResults: 99})`})
	model := u.model(cliDone, cliDone)
	u.run(0, "run", "go")
	u.run(0, "run", "go", flag)
	declared := func(i int) bool {
		return strings.Contains(model.Requests()[i].Messages[0].Content, "function webSearch(")
	}
	if declared(0) || !declared(1) || requests.Load() != 0 {
		t.Errorf("declared without the flag: %v; with it: %v; requests before any use: %d", declared(0), declared(1), requests.Load())
	}
	cliContains(t, u.run(0, "exec", "s.js", flag).stdout.String(), "20 hits for tides")

	service.Close()
	if out := u.run(1, "exec", "s.js", flag).stdout.String(); strings.Contains(out, "hunter2") || !strings.Contains(out, "webSearch") {
		t.Errorf("with the service down, the model is told: %s", out)
	}
}
