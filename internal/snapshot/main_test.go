package snapshot

import (
	"bytes"
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/bus/embedded"
	"github.com/berth/berth/internal/expect"
)

func TestMain(m *testing.M) { expect.NoLeaksButNATS(m) }

// failer is what testing.TB and rapid.T have in common.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
	Context() context.Context
}

func must(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// embed returns a store on a new embedded server.
func embed(tb testing.TB) (*Store, jetstream.JetStream) {
	tb.Helper()
	srv, err := embedded.OpenStore(tb.TempDir())
	must(tb, err)
	conn, err := srv.Connect()
	must(tb, err)
	tb.Cleanup(func() {
		conn.Close()
		must(tb, srv.Close())
	})
	return open(tb, conn, 1)
}

// embedUnsynced is embed without a wait for the disk after each write.
func embedUnsynced(tb testing.TB) (*Store, jetstream.JetStream) {
	tb.Helper()
	srv := serve(tb, &server.Options{DontListen: true})
	conn, err := nats.Connect("", nats.InProcessServer(srv))
	must(tb, err)
	tb.Cleanup(conn.Close)
	return open(tb, conn, 1)
}

// serve starts a server with JetStream.
func serve(tb testing.TB, opts *server.Options) *server.Server {
	tb.Helper()
	opts.NoSigs, opts.JetStream, opts.StoreDir = true, true, tb.TempDir()
	srv, err := server.NewServer(opts)
	must(tb, err)
	srv.Start()
	tb.Cleanup(func() {
		srv.Shutdown()
		srv.WaitForShutdown()
	})
	if !srv.ReadyForConnections(time.Minute) {
		tb.Fatal("NATS did not start")
	}
	return srv
}

func open(tb testing.TB, conn *nats.Conn, replicas int) (*Store, jetstream.JetStream) {
	tb.Helper()
	js, err := jetstream.New(conn)
	must(tb, err)
	s, err := Open(tb.Context(), js, replicas)
	must(tb, err)
	return s, js
}

type sender = func(context.Context, *nats.Msg) (*nats.Msg, error)

// through returns s as a process whose requests pass through send.
func through(s *Store, send sender) *Store {
	other := *s
	other.stream.send = send
	return &other
}

// noise returns n bytes that depend on seed alone.
func noise(seed byte, n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

func begin(t failer, s *Store, id ID, parent string, chunks ...[]byte) *Writer {
	t.Helper()
	w, err := s.Begin(t.Context(), id, parent)
	must(t, err)
	for _, chunk := range chunks {
		_, err := w.Add(t.Context(), chunk)
		must(t, err)
	}
	return w
}

func save(t failer, s *Store, id ID, parent string, chunks ...[]byte) Stats {
	t.Helper()
	stats, err := begin(t, s, id, parent, chunks...).Commit(t.Context())
	must(t, err)
	return stats
}

func load(ctx context.Context, s *Store, id ID) (chunks [][]byte, err error) {
	for chunk, err := range s.Chunks(ctx, id) {
		if err != nil {
			return chunks, err
		}
		chunks = append(chunks, chunk)
	}
	return chunks, nil
}

func mustLoad(t failer, s *Store, id ID, want ...[]byte) {
	t.Helper()
	got, err := load(t.Context(), s, id)
	must(t, err)
	if !slices.EqualFunc(got, want, bytes.Equal) {
		t.Fatalf("%s has %d chunks, which are not the %d that were written", id, len(got), len(want))
	}
}

func always(context.Context, string) (bool, error) { return true, nil }

// subjects returns those that start with prefix.
func subjects(t failer, s *Store, prefix string) (found []string) {
	t.Helper()
	_, _, err := s.stream.list(t.Context(), prefix+">", func(subject string) { found = append(found, subject) })
	must(t, err)
	slices.Sort(found)
	return found
}

func expectEmpty(t failer, s *Store) {
	t.Helper()
	if left := subjects(t, s, root); len(left) > 0 {
		t.Fatalf("the stream still has:\n%s", strings.Join(left, "\n"))
	}
}
