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
	"slices"
	"sync"
	"time"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/internal/hostpath"
	"github.com/berth/berth/internal/mcpconn"
)

const defaultStartTimeout = 30 * time.Second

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

	// Confide, if set, is told why a call to a server failed, and the script is
	// not: that may name the server's address or quote its standard error. Set it
	// where tenants share the servers. It may be called from any goroutine.
	Confide func(helper string, err error)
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
		if err := connected.enableSearch(config); err != nil {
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
