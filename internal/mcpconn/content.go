package mcpconn

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/berth/berth/internal/plain"
	"github.com/berth/berth/internal/size"
)

// Bounds on what a server sends.
const (
	MaxTools  = 200
	MaxResult = 2 * size.MiB
	MaxError  = 8 * size.KiB

	maxName        = 256
	maxDescription = 2 * size.KiB
	maxSchema      = 32 * size.KiB
)

// A Tool is what a server says about one of its tools.
type Tool struct {
	Name        string          `json:"name"`
	Description string          `json:"description,omitempty"`
	Schema      json.RawMessage `json:"schema,omitempty"` // of the arguments
}

// Bounded returns t with a short, plain description, and with no schema in
// place of one that is too large.
func (t Tool) Bounded() Tool {
	t.Name = plain.Head(t.Name, maxName)
	t.Description = strings.TrimSpace(plain.Text(plain.Head(t.Description, maxDescription)))
	if len(t.Schema) > maxSchema {
		t.Schema = nil
	}
	return t
}

func describe(tool *mcp.Tool) Tool {
	schema, _ := json.Marshal(tool.InputSchema) // it came from JSON
	return Tool{Name: tool.Name, Description: cmp.Or(tool.Description, tool.Title), Schema: schema}.Bounded()
}

// value returns what a script gets for a result.
func value(result *mcp.CallToolResult) (json.RawMessage, error) {
	parts := make([]string, len(result.Content))
	for i, content := range result.Content {
		parts[i] = textOf(content)
	}
	text := strings.Join(parts, "\n")

	switch {
	case result.IsError:
		return nil, errors.New(cmp.Or(plain.Head(text, MaxError), "the tool failed, and gave no reason"))
	case result.StructuredContent != nil:
		data, err := json.Marshal(result.StructuredContent)
		if len(data) > MaxResult {
			return nil, fmt.Errorf("the tool ran, but its result is over the limit of %s: ask for less", size.Format(MaxResult))
		}
		return data, err
	case len(text) > MaxResult:
		text = fmt.Sprintf("%s\n[The result was cut at %s.]", plain.Head(text, MaxResult), size.Format(MaxResult))
	}
	return json.Marshal(text)
}

// textOf returns the text of some content, or a placeholder if it has none.
func textOf(content mcp.Content) string {
	switch c := content.(type) {
	case *mcp.TextContent:
		return c.Text
	case *mcp.ImageContent:
		return fmt.Sprintf("[image: %.100s, %s]", c.MIMEType, size.Format(int64(len(c.Data))))
	case *mcp.AudioContent:
		return fmt.Sprintf("[audio: %.100s, %s]", c.MIMEType, size.Format(int64(len(c.Data))))
	case *mcp.ResourceLink:
		return fmt.Sprintf("[resource: %.1000s]", c.URI)
	case *mcp.EmbeddedResource:
		if c.Resource != nil {
			return cmp.Or(c.Resource.Text, fmt.Sprintf("[resource: %.1000s]", c.Resource.URI))
		}
	}
	return "[content that can't be shown]"
}
