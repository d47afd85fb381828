// Package mcptools turns the tools of MCP servers into helpers, which scripts
// call as mcp.SERVER.TOOL(args).
//
// Where a file is decides how far it is trusted. One outside the workspace is
// the operator's, and its servers run on the host or are reached by URL. One
// whose path leads into the workspace is the repository's: the host never
// opens it, and its servers run in the sandbox or not at all.
package mcptools

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/berth/berth/bus"
	"github.com/berth/berth/bus/helper"
	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/internal/hostpath"
	"github.com/berth/berth/internal/mcpconn"
	"github.com/berth/berth/internal/plain"
	"github.com/berth/berth/internal/size"
)

const (
	defaultStartTimeout = 30 * time.Second
	callTimeout         = 10 * time.Minute

	// maxDeclared bounds all tools' descriptions and schemas together, which
	// are in every prompt. A tool counts as minDeclared or more, which bounds their number.
	maxDeclared = 512 * size.KiB
	minDeclared = 512

	maxWarning = 2 * size.KiB
)

// anyObject stands in for a schema that can't be used. The server still checks.
var anyObject = json.RawMessage(`{"type":"object"}`)

// Config says which servers to connect to, and for which session.
type Config struct {
	// Files are paths of JSON files with an "mcpServers" object.
	Files []string

	// Workspace is the directory of the host that Executor's sandbox can write to.
	Workspace string

	// Executor reads the repository's files, and runs its servers.
	Executor coordinator.Executor

	// WebSearch adds the helper webSearch, which runs in this process. It uses
	// the tool web_search_exa of the server at WebSearchURL, by default Exa's.
	WebSearch    bool
	WebSearchURL string

	// StartTimeout is how long a server has to list its tools. The default is 30 seconds.
	StartTimeout time.Duration

	// Warn, if set, is told in a line of plain text about each server or tool
	// that is left out or renamed. It is called only by Connect's goroutine.
	Warn func(text string)
}

// Servers are connected MCP servers. One that dies is restarted by the next call to it.
type Servers struct {
	clients []client
	tools   []coordinator.Tool
}

// A client is the way to one server, wherever that runs.
type client interface {
	Tools(ctx context.Context) ([]mcpconn.Tool, error)
	Call(ctx context.Context, tool string, args json.RawMessage, progress func(string)) (json.RawMessage, error)
	Close()
}

// setup is the state of one call of Connect.
type setup struct {
	Config
	workspace workspace
	declared  int // bytes, toward maxDeclared
}

// A server is an entry on its way to becoming tools.
type server struct {
	entry
	prefix string // of its helpers' names
	client client
	tools  []mcpconn.Tool
	err    error
}

// Connect starts the servers that the files declare, all at once. A file that
// can't be read is an error, and a server that doesn't start is a warning.
// The servers outlive ctx, until [Servers.Close].
func Connect(ctx context.Context, config Config) (*Servers, error) {
	if config.Executor == nil {
		return nil, errors.New("mcptools: Config has no Executor")
	}
	w, err := hostpath.Find(config.Workspace)
	if err != nil {
		return nil, err
	}
	s := &setup{Config: config, workspace: workspace{w}}
	s.StartTimeout = cmp.Or(s.StartTimeout, defaultStartTimeout)
	servers, err := s.servers(ctx)
	if err != nil {
		return nil, err
	}

	connected := &Servers{}
	if config.WebSearch {
		if err := connected.enableSearch(config.WebSearchURL); err != nil {
			return nil, err
		}
	}

	var starting sync.WaitGroup
	for _, server := range servers {
		starting.Go(func() { server.err = s.start(ctx, server) })
	}
	starting.Wait()

	for _, server := range servers {
		if server.err == nil {
			connected.clients = append(connected.clients, server.client)
			connected.tools = append(connected.tools, s.tools(server)...)
		} else if ctx.Err() == nil {
			s.warn(server, "is left out: %v", server.err)
		}
	}
	if ctx.Err() != nil {
		return nil, errors.Join(context.Cause(ctx), connected.Close())
	}
	return connected, nil
}

// Tools returns the helpers, for [coordinator.Options]. The same servers always
// give the same order.
func (s *Servers) Tools() []coordinator.Tool { return slices.Clone(s.tools) }

// Close stops the servers on the host, and disconnects from those with a URL.
// Those in the sandbox end with it. It may be called twice.
func (s *Servers) Close() error {
	var closing sync.WaitGroup
	for _, client := range s.clients {
		closing.Go(client.Close)
	}
	closing.Wait()
	return nil
}

// servers reads the files, and names their servers. The operator's come first,
// so a repository can take neither their names nor their room in the prompt.
func (s *setup) servers(ctx context.Context) ([]*server, error) {
	var fromOperator, fromRepository []*server
	for _, file := range s.Files {
		entries, err := s.load(ctx, file)
		if err != nil {
			return nil, fmt.Errorf("MCP config %s: %w", file, err)
		}
		for _, e := range entries {
			if e.repository {
				fromRepository = append(fromRepository, &server{entry: e})
			} else {
				fromOperator = append(fromOperator, &server{entry: e})
			}
		}
	}
	servers, names := slices.Concat(fromOperator, fromRepository), namespace{}
	for _, server := range servers {
		part := names.claim(server.name)
		if server.prefix = "mcp." + part; part != clean(server.name) {
			s.warn(server, "is %s, because its name is taken", server.prefix)
		}
		switch unset := strings.Join(server.expand(), ", "); {
		case unset != "" && server.repository:
			s.warn(server, "is the repository's, so it gets no variable of the host: %s", unset)
		case unset != "":
			s.warn(server, "uses variables that are not set: %s", unset)
		}
	}
	return servers, nil
}

// start connects to a server, and lists its tools.
func (s *setup) start(ctx context.Context, server *server) (err error) {
	if server.client, err = s.client(server); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, s.StartTimeout, fmt.Errorf("it did not start in %s", s.StartTimeout))
	defer cancel()
	if server.tools, err = server.client.Tools(ctx); err != nil {
		server.client.Close()
	}
	return err
}

// client decides where a server runs.
func (s *setup) client(server *server) (client, error) {
	remote := server.URL != ""
	switch kind := strings.ToLower(server.Type); {
	case !slices.Contains([]string{"", "stdio", "http", "streamable-http", "streamablehttp", "sse"}, kind):
		return nil, fmt.Errorf("its type is %.40q, and must be stdio, http or sse", server.Type)
	case remote == (server.Command != ""):
		return nil, errors.New(`it needs either a "command" or a "url"`)
	case remote && server.repository:
		return nil, errors.New("a repository's file may not have the host connect to a url")
	case remote && server.Sandbox:
		return nil, errors.New(`only a server with a "command" can run in the sandbox`)
	case remote:
		return overHTTP(server.entry)
	case !server.repository && !server.Sandbox:
		return onHost(server.entry, s.workspace)
	}
	command := append([]string{server.Command}, server.Args...)
	for i, word := range command {
		// A repository's words are never resolved: that would tell it about the host.
		if server.repository || !path.IsAbs(word) {
			continue
		}
		if rest, ok := s.workspace.Enters(word); ok {
			command[i] = path.Join(bus.WorkspaceDir, rest)
		}
	}
	return sandboxed{s.Executor, helper.MCPArgs{Server: server.prefix, Command: command, Env: server.Env}}, nil
}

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
		tool, err := newTool(name, t, server.client)
		if err != nil {
			s.warn(server, "has to check the arguments of %q itself: %v", t.Name, err)
			t.Schema = nil
			tool, err = newTool(name, t, server.client)
		}
		if err != nil {
			s.warn(server, "has its tool %q left out: %v", t.Name, err)
			continue
		}
		tools = append(tools, tool)
	}
	return tools
}

func newTool(name string, t mcpconn.Tool, c client) (coordinator.Tool, error) {
	spec := coordinator.ToolSpec{Name: name, Doc: t.Description, Timeout: callTimeout, ArgsSchema: t.Schema}
	if spec.ArgsSchema == nil {
		spec.ArgsSchema = anyObject
	}
	return coordinator.NewTool(spec, func(ctx context.Context, host *coordinator.ToolHost, args json.RawMessage) (json.RawMessage, error) {
		return c.Call(ctx, t.Name, args, host.Progress)
	})
}

func (s *setup) warn(server *server, format string, args ...any) {
	if s.Warn != nil {
		text := fmt.Sprintf("the MCP server %.64q %s", server.name, fmt.Sprintf(format, args...))
		s.Warn(plain.Line(plain.Head(text, maxWarning)))
	}
}
