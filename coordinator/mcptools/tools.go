package mcptools

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/internal/mcpconn"
	"github.com/berth/berth/internal/size"
)

const (
	callTimeout = 10 * time.Minute

	// maxDeclared bounds all tools' descriptions and schemas together, which
	// are in every prompt. A tool counts as minDeclared or more, which bounds their number.
	maxDeclared = 512 * size.KiB
	minDeclared = 512
)

// anyObject stands in for a schema that can't be used. The server still checks.
var anyObject = json.RawMessage(`{"type":"object"}`)

// tools makes helpers of a server's tools.
func (s *setup) tools(server *server) []coordinator.Tool {
	listed := server.tools
	if len(listed) > mcpconn.MaxTools {
		s.warn(server, "has too many tools, so only its first %d are used", mcpconn.MaxTools)
		listed = listed[:mcpconn.MaxTools]
	}
	slices.SortStableFunc(listed, func(a, b mcpconn.Tool) int { return byClaim(a.Name, b.Name) })

	var tools []coordinator.Tool
	names := namespace{}
	for i, t := range listed {
		cost := max(len(t.Description)+len(t.Schema), minDeclared)
		if s.declared+cost > maxDeclared {
			s.warn(server, "has %d tools left out, because all servers' declarations may take only %s", len(listed)-i, size.Format(maxDeclared))
			break
		}
		s.declared += cost
		part := names.claim(t.Name)
		name := server.prefix + "." + part
		if part != clean(t.Name) {
			s.warn(server, "has its tool %q as %s, because the name is taken", t.Name, name)
		}
		tool, err := s.newTool(name, t, server.client)
		if err != nil {
			s.warn(server, "has to check the arguments of %q itself: %v", t.Name, err)
			t.Schema = nil
			tool, err = s.newTool(name, t, server.client)
		}
		if err != nil {
			s.warn(server, "has its tool %q left out: %v", t.Name, err)
			continue
		}
		tools = append(tools, tool)
	}
	return tools
}

func (s *setup) newTool(name string, t mcpconn.Tool, c client) (coordinator.Tool, error) {
	spec := coordinator.ToolSpec{Name: name, Doc: t.Description, Timeout: callTimeout, ArgsSchema: t.Schema}
	if spec.ArgsSchema == nil {
		spec.ArgsSchema = anyObject
	}
	return coordinator.NewTool(spec, func(ctx context.Context, host *coordinator.ToolHost, args json.RawMessage) (json.RawMessage, error) {
		result, err := c.Call(ctx, t.Name, args, host.Progress)
		return result, s.told(name, err)
	})
}

// told returns what a script learns of a helper's error, which may be nil.
func (c Config) told(helper string, err error) error {
	failure, ok := errors.AsType[*mcpconn.RequestError](err)
	if !ok || c.Confide == nil {
		return err
	}
	c.Confide(helper, err)
	return fmt.Errorf("%s (the operator's log says more)", failure.Brief())
}
