package haul_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/bus/embedded"
	"github.com/berth/berth/internal/expect"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/id"
	"github.com/berth/berth/internal/size"
	"github.com/berth/berth/internal/snapshot"
	"github.com/berth/berth/internal/snapwire"
	"github.com/berth/berth/sandbox/internal/haul"
)

// A script is the sandbox's end. It starts after the node's End.
type script func(raw net.Conn, node *snapwire.Conn, received [][]byte)

func (s script) Summon(context.Context, snapwire.Op) (net.Conn, error) {
	ours, theirs := net.Pipe()
	go func() {
		defer theirs.Close()
		node := snapwire.New(theirs)
		var received [][]byte
		for {
			kind, data, err := node.Receive()
			if err != nil {
				return
			} else if kind == snapwire.End {
				s(theirs, node, received)
				return
			}
			received = append(received, bytes.Clone(data))
		}
	}()
	return ours, nil
}

var must = expect.NoError

// repeat sends a frame until the node hangs up.
func repeat(kind snapwire.Kind, data []byte, gap time.Duration) script {
	return func(_ net.Conn, node *snapwire.Conn, _ [][]byte) {
		for node.Send(kind, data) == nil {
			time.Sleep(gap)
		}
	}
}

func TestTheNodeTrustsNoSandbox(t *testing.T) {
	server, err := embedded.OpenStore(t.TempDir())
	must(t, err)
	defer server.Close()
	conn, err := server.Connect()
	must(t, err)
	defer conn.Close()
	js, err := jetstream.New(conn)
	must(t, err)
	store, err := snapshot.Open(t.Context(), js, 1)
	must(t, err)

	chunk := make([]byte, snapwire.MaxChunk)
	known := sha256.Sum256(chunk)
	hauler, good := haul.Hauler{Store: store}, snapshot.ID{Tenant: id.New(), Session: id.New(), Name: "1-0"}
	_, err = hauler.Save(t.Context(), script(func(_ net.Conn, node *snapwire.Conn, _ [][]byte) {
		_ = node.Finish(node.Send(snapwire.Chunk, chunk))
	}), good, "", 1)
	must(t, err)

	silence := func(raw net.Conn, _ *snapwire.Conn, _ [][]byte) { _, _ = io.Copy(io.Discard, raw) }
	for i, c := range []struct {
		sandbox script
		timeout time.Duration
		kind    fault.Kind
		cause   string
	}{
		{repeat(snapwire.Chunk, chunk, 0), 0, fault.TooLarge, "--disk"},
		{repeat(snapwire.Known, known[:], 0), 0, fault.TooLarge, "--disk"},
		{repeat(snapwire.Chunk, make([]byte, size.MiB+1), 0), 0, fault.Internal, "malformed"},
		{repeat('?', nil, 0), 0, fault.Internal, "malformed"},
		{repeat(snapwire.Known, make([]byte, sha256.Size), 0), 0, fault.Internal, "does not have"},
		{repeat(snapwire.Failed, []byte("no\x1b[2J way"), 0), 0, fault.Internal, "the sandbox says: no"},
		{repeat(snapwire.Chunk, []byte("drip"), 10*time.Millisecond), 100 * time.Millisecond, fault.Unavailable, "stalled"},
		{silence, 100 * time.Millisecond, fault.Unavailable, "stalled"},
		{func(net.Conn, *snapwire.Conn, [][]byte) {}, 0, fault.Unavailable, "ended early"},
	} {
		bad := good
		bad.Name = fmt.Sprint("2-", i)
		_, err := haul.Hauler{Store: store, Timeout: c.timeout}.Save(t.Context(), c.sandbox, bad, good.Name, 1)
		if err == nil || fault.From(err).Kind != c.kind || !strings.Contains(err.Error(), c.cause) || strings.Contains(err.Error(), "\x1b") {
			t.Errorf("case %d: got %+v, want %s with %q", i, fault.From(err), c.kind, c.cause)
		}
		if _, err := hauler.Fetch(t.Context(), bad); !errors.Is(err, fault.NotFound) {
			t.Errorf("case %d: fetching what was refused gives %v", i, err)
		}
	}

	for _, whole := range []bool{true, false} {
		load, err := hauler.Fetch(t.Context(), good)
		must(t, err)
		err = load.Unpack(t.Context(), script(func(_ net.Conn, node *snapwire.Conn, received [][]byte) {
			if whole && slices.EqualFunc(received, [][]byte{chunk}, bytes.Equal) {
				_ = node.Finish(nil)
			}
		}))
		load.Close()
		if (err == nil) != whole {
			t.Errorf("a restore that is whole: %v, gives %v", whole, err)
		}
	}
}
