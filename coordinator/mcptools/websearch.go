package mcptools

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/berth/berth/coordinator"
)

const (
	exaURL  = "https://mcp.exa.ai/mcp"
	exaTool = "web_search_exa"

	maxQuery   = 2000
	maxResults = 20
)

type searchArgs struct {
	Query      string `json:"query"`
	NumResults uint   `json:"numResults,omitempty"`
}

// enableSearch adds the helper webSearch, which connects on first use.
func (s *Servers) enableSearch(config Config) error {
	client, err := overHTTP(entry{URL: cmp.Or(config.WebSearchURL, exaURL)})
	if err != nil {
		return fmt.Errorf("--web-search-url: %w", err)
	}
	s.clients = append(s.clients, client)
	spec := coordinator.ToolSpec{Name: "webSearch", Doc: "Searches the web."}
	tool, err := coordinator.NewTool(spec, func(ctx context.Context, _ *coordinator.ToolHost, args searchArgs) (string, error) {
		if strings.TrimSpace(args.Query) == "" || len(args.Query) > maxQuery {
			return "", fmt.Errorf("the query must be 1 to %d bytes", maxQuery)
		}
		args.NumResults = min(args.NumResults, maxResults)
		request, err := json.Marshal(args)
		if err != nil {
			return "", err
		}
		result, err := client.Call(ctx, exaTool, request, func(string) {})
		err = config.told(spec.Name, err)
		if _, key, _ := strings.Cut(config.WebSearchURL, "?"); err != nil && key != "" {
			err = errors.New(strings.ReplaceAll(err.Error(), key, "…")) // the model reads the error
		}
		var text string
		if json.Unmarshal(result, &text) != nil {
			text = string(result) // structured results
		}
		return text, err
	})
	s.tools = append(s.tools, tool)
	return err
}
