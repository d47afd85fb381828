// Package mcpclient owns the MCP servers that run in the sandbox. A server
// starts with its first request, and lasts until it dies or the sandbox ends.
package mcpclient

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/berth/berth/internal/helper"
	"github.com/berth/berth/internal/mcpconn"
	"github.com/berth/berth/internal/protocol"
	"github.com/berth/berth/runner/internal/proc"
	"github.com/berth/berth/runner/internal/shell"
)

const maxServers = 64

// Servers are the MCP servers of a sandbox. They are safe for concurrent use.
type Servers struct {
	procs *proc.Table
	shell *shell.Shell

	mu      sync.Mutex
	clients map[string]*mcpconn.Client // by name, command and environment
}

// New returns servers that get the environment of the shell's commands.
func New(procs *proc.Table, shell *shell.Shell) *Servers {
	return &Servers{procs: procs, shell: shell, clients: map[string]*mcpconn.Client{}}
}

// Request returns a tool's result, or the list of tools, as JSON.
func (s *Servers) Request(ctx context.Context, args helper.MCPArgs, progress func(line string)) (json.RawMessage, error) {
	client, err := s.client(args)
	if err != nil {
		return nil, err
	}
	if args.Tool != "" {
		return client.Call(ctx, args.Tool, json.RawMessage(args.Arguments), progress)
	}
	tools, err := client.Tools(ctx)
	if err != nil {
		return nil, err
	}
	return json.Marshal(tools)
}

func (s *Servers) client(args helper.MCPArgs) (*mcpconn.Client, error) {
	if len(args.Command) == 0 {
		return nil, errors.New("the server has no command")
	}
	key := fmt.Sprintf("%q %q %q", args.Server, args.Command, args.Env)

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.clients[key] == nil {
		if len(s.clients) == maxServers {
			return nil, fmt.Errorf("a sandbox runs at most %d MCP servers", maxServers)
		}
		s.clients[key] = mcpconn.New(func() (mcpconn.Link, error) { return s.start(args.Command, args.Env) })
	}
	return s.clients[key], nil
}

func (s *Servers) start(command []string, more map[string]string) (mcpconn.Link, error) {
	env, err := s.shell.Environ(more)
	if err != nil {
		return mcpconn.Link{}, err
	}
	program := command[0]
	if strings.Contains(program, "/") && !filepath.IsAbs(program) {
		program = protocol.WorkspaceDir + "/" + program
	}
	path, ok := s.shell.LookPath(program)
	if !ok {
		return mcpconn.Link{}, fmt.Errorf("the sandbox has no program %.200q", command[0])
	}
	return mcpconn.Stdio(func(stdin, stdout, stderr *os.File) (mcpconn.Process, error) {
		return s.procs.Start(proc.Spec{
			Path: path, Args: command, Env: env, Dir: protocol.WorkspaceDir,
			Files: []*os.File{stdin, stdout, stderr},
		})
	})
}
