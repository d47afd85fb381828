package mcptools

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/berth/berth/internal/helper"
	"github.com/berth/berth/internal/mcpconn"
	"github.com/berth/berth/internal/plain"
	"github.com/berth/berth/internal/protocol"
	"github.com/berth/berth/internal/size"
)

const maxWarning = 2 * size.KiB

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
	if server.client, err = s.place(server); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, s.StartTimeout, fmt.Errorf("it did not start in %s", s.StartTimeout))
	defer cancel()
	if server.tools, err = server.client.Tools(ctx); err != nil {
		server.client.Close()
	}
	return err
}

// place decides where a server runs.
func (s *setup) place(server *server) (client, error) {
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
			command[i] = path.Join(protocol.WorkspaceDir, rest)
		}
	}
	return sandboxed{s.Executor, helper.MCPArgs{Server: server.prefix, Command: command, Env: server.Env}}, nil
}

func (s *setup) warn(server *server, format string, args ...any) {
	if s.Warn != nil {
		text := fmt.Sprintf("the MCP server %.64q %s", server.name, fmt.Sprintf(format, args...))
		s.Warn(plain.Line(plain.Head(text, maxWarning)))
	}
}
