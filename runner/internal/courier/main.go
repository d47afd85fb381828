package courier

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/protocol"
	"github.com/berth/berth/internal/snapwire"
	"github.com/berth/berth/runner/internal/pack"
	"github.com/berth/berth/runner/internal/workcopy"
)

// session is what a snapshot holds. The order of its roots is part of the format.
var session = pack.Tree{
	Roots: []pack.Root{
		{Dir: protocol.WorkspaceDir, Skip: func(folders []string, name string) bool { return len(folders) == 0 && name == workcopy.Staging }},
		{Dir: protocol.ArtifactDir},
		{Dir: protocol.StateDir, Skip: func(folders []string, name string) bool { return !workcopy.HoldsBase(folders, name) }},
	},
	Cache: protocol.StateDir + "/snapshot.cache",
}

// Main is the process of one order. Its standard input is the connection to the node.
func Main(op string) error {
	// A command must not trace it, or take its socket.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return fmt.Errorf("become non-dumpable: %w", err)
	}
	socket, err := net.FileConn(os.Stdin)
	if err != nil {
		return fmt.Errorf("take the connection to the node: %w", err)
	}
	defer socket.Close()
	node := snapwire.New(socket)
	switch snapwire.Op(op) {
	case snapwire.Pack:
		return node.Finish(send(node))
	case snapwire.Unpack:
		return node.Finish(session.Unpack(func() ([]byte, error) { return receive(node, snapwire.Chunk) }))
	}
	return node.Finish(fmt.Errorf("the runner has no order %q: it must be the node's version", op))
}

func send(node *snapwire.Conn) error {
	out := sink{node: node, parent: map[pack.Hash]bool{}}
	for {
		hash, err := receive(node, snapwire.Known)
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		out.parent[pack.Hash(hash)] = true
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() { // ends with the connection
		_, _, _ = node.Receive()
		cancel()
	}()
	return session.Pack(ctx, out)
}

// receive returns a frame of the given kind, or [io.EOF] after the last.
func receive(node *snapwire.Conn, want snapwire.Kind) ([]byte, error) {
	switch kind, data, err := node.Receive(); {
	case errors.Is(err, io.EOF):
		return nil, io.ErrUnexpectedEOF
	case err != nil || kind == want:
		return data, err
	case kind == snapwire.End:
		return nil, io.EOF
	}
	return nil, snapwire.ErrMalformed
}

// A sink passes chunks to the node.
type sink struct {
	node   *snapwire.Conn
	parent map[pack.Hash]bool
}

func (s sink) Has(hash pack.Hash) bool    { return s.parent[hash] }
func (s sink) Reuse(hash pack.Hash) error { return s.node.Send(snapwire.Known, hash[:]) }
func (s sink) Add(chunk []byte) error     { return s.node.Send(snapwire.Chunk, chunk) }
