package sandbox_test

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/bus/embedded"
	"github.com/berth/berth/internal/control"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/id"
	"github.com/berth/berth/internal/rpc"
	"github.com/berth/berth/internal/testbed"
	"github.com/berth/berth/sandbox"
	"github.com/berth/berth/sandbox/internal/disk"
)

// A service is a main bus with one hosted node, for which the test is the coordinator.
type service struct {
	tb       testing.TB
	store    *embedded.Store
	storeDir string
	conn     *nats.Conn
	opts     sandbox.HostOptions
	process  *os.Process // the node's, if it was spawned

	mu   sync.Mutex
	beat control.Member // the node's last
}

// newService has no node yet. It removes the containers of the one that joins.
func newService(tb testing.TB, opts sandbox.HostOptions) *service {
	tb.Helper()
	opts.Dir, opts.Runner = tb.TempDir(), testbed.Runner(tb)
	s := &service{tb: tb, opts: opts, storeDir: tb.TempDir()}
	var err error
	s.store, err = embedded.OpenStore(s.storeDir)
	must(tb, err)
	s.conn, err = s.store.Connect()
	must(tb, err)
	_, err = control.Listen(s.conn, func(member control.Member) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if member.Node != nil {
			s.beat = member
		}
	})
	must(tb, errors.Join(err, s.conn.Flush()))
	tb.Cleanup(func() {
		for _, container := range s.containers() {
			_ = exec.Command("docker", "rm", "--force", container).Run() // it may be on its way out
		}
		s.conn.Close()
		must(tb, errors.Join(s.store.Close(), disk.Remove(context.Background(), opts.Dir)))
	})
	return s
}

// open runs the node in this process.
func (s *service) open() *sandbox.Host {
	s.tb.Helper()
	conn, err := s.store.Connect()
	must(s.tb, err)
	s.tb.Cleanup(conn.Close)
	host, err := sandbox.OpenHost(s.tb.Context(), conn, s.opts)
	must(s.tb, err)
	s.tb.Cleanup(func() { must(s.tb, host.Close()) })
	s.await("the node has joined", func(control.NodeStatus) bool { return true })
	return host
}

func (s *service) node() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.beat.ID
}

// await waits for a new heartbeat that satisfies want.
func (s *service) await(what string, want func(control.NodeStatus) bool) {
	s.tb.Helper()
	testbed.Eventually(s.tb, what, func() bool {
		beats := make(chan control.Member, 100)
		sub, err := control.Listen(s.conn, func(member control.Member) { beats <- member })
		must(s.tb, err)
		defer func() { must(s.tb, sub.Unsubscribe()) }()
		for {
			if member := receive(s.tb, beats); member.Node != nil && !member.Left {
				return s.node() != "" && want(*member.Node)
			}
		}
	})
}

// containers returns the names of the node's containers.
func (s *service) containers() []string {
	s.tb.Helper()
	out, err := exec.Command("docker", "ps", "--all", "--filter", "label=berth.node="+s.node(), "--format", "{{.Names}}").Output()
	must(s.tb, err)
	return strings.Fields(string(out))
}

func (s *service) folders() []string {
	s.tb.Helper()
	folders, err := filepath.Glob(filepath.Join(s.opts.Dir, "files", "*"))
	must(s.tb, err)
	return folders
}

// coordinate joins as a coordinator, which makes the node audit its copies.
func (s *service) coordinate(answer func(control.AuditRequest) control.Audited) (leave func()) {
	s.tb.Helper()
	name := id.New()
	server, err := rpc.Serve(s.conn, control.CoordinatorAddress(name),
		control.Audit.Handle(func(_ context.Context, req control.AuditRequest) (control.Audited, error) { return answer(req), nil }))
	must(s.tb, err)
	silence, err := control.Announce(s.conn, func() control.Member { return control.Member{ID: name} })
	must(s.tb, err)
	leave = func() { silence(); server.Close() }
	s.tb.Cleanup(leave)
	return leave
}

func receive[T any](tb testing.TB, ch <-chan T) (value T) {
	tb.Helper()
	select {
	case value = <-ch:
	case <-time.After(patience):
		tb.Fatalf("no %T came", value)
	}
	return value
}

// refusal returns a check that a call failed with kind, and named cause.
func refusal(tb testing.TB, kind fault.Kind, cause string) func(*attachment, error) {
	tb.Helper()
	return func(_ *attachment, err error) {
		tb.Helper()
		if !errors.Is(err, kind) || !strings.Contains(err.Error(), cause) {
			tb.Errorf("got %v (%+v), want %s with %q", err, fault.From(err), kind, cause)
		}
	}
}

// A logBook keeps what a node logs.
type logBook struct {
	mu   sync.Mutex
	text strings.Builder
}

func (s *service) captureLog() *logBook {
	book := &logBook{}
	s.opts.Log = slog.New(slog.NewTextHandler(book, nil))
	return book
}

func (b *logBook) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBook) has(text string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return strings.Contains(b.text.String(), text)
}
