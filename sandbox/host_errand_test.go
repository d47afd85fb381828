package sandbox_test

import (
	"bytes"
	"context"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/control"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/testbed"
	"github.com/berth/berth/internal/unixsock"
	"github.com/berth/berth/sandbox"
	"github.com/berth/berth/sandbox/internal/state"
)

// Here a container is paused, so that whatever needs its runner takes for ever.
func TestSnapshotsAndRestoresGiveWay(t *testing.T) {
	t.Parallel()
	s := newService(t, sandbox.HostOptions{Pool: -1})
	s.openSnapshots()
	kill := s.spawn()
	a := s.session("acme", control.Spec{}).attach()
	must(t, a.snapshot(1))
	done := make(chan error, 1)

	// begin returns once the node has summoned the container for the call.
	begin := func(container string, call func() error) {
		t.Helper()
		for _, socket := range s.find("run/snapshot.sock") {
			must(t, os.Remove(socket))
		}
		_ = exec.Command("docker", "pause", container).Run() // it may be paused already
		go func() { done <- call() }()
		testbed.Eventually(t, "the call has begun", func() bool { return len(s.find("run/snapshot.sock")) > 0 })
	}
	gate := strings.Split(a.expect(`tr '\0' ' ' < /proc/1/cmdline`, "serve").Result.Output, " ")[2]
	begin("berth-"+gate, func() error { return a.snapshot(2) })
	if polled, err := a.poll(); err != nil || polled.Gone != "" || len(done) > 0 {
		t.Errorf("during a snapshot, a poll says %+v, %v", polled, err)
	}
	next := *a
	next.Epoch++
	_, err := next.poll()
	must(t, err)
	refusal(t, fault.Fenced, "another owner")(nil, receive(t, done))

	begin("berth-"+gate, func() error { return next.snapshot(2) })
	must(t, next.call(control.Stop))
	refusal(t, fault.Conflict, "it was stopped")(nil, receive(t, done))
	refusal(t, fault.Conflict, "it was stopped")(nil, next.rejoin())
	must(t, next.call(control.Purge))

	beginRestore := func() owner {
		t.Helper()
		s.await("the pool is full", func(n control.NodeStatus) bool { return n.Warm == 1 })
		o := a.moved()
		begin(s.containers()[0], func() error { _, err := o.restore(1); return err })
		return o
	}
	must(t, beginRestore().call(control.Purge))
	refusal(t, fault.Conflict, "deleted")(nil, receive(t, done))

	cut := beginRestore()
	kill()
	refusal(t, fault.Unavailable, "no answer")(nil, receive(t, done))
	host := s.open()
	refusal(t, fault.NotFound, "does not have")(cut.tryAttach(false))

	// A restore that is whole is still lost with the machine's memory.
	_, err = cut.restore(1)
	must(t, errors.Join(err, host.Close()))
	path := filepath.Join(s.opts.Dir, "copies", cut.Volume.ID+".json")
	record, err := os.ReadFile(path)
	must(t, err)
	must(t, os.WriteFile(path, bytes.Replace(record, []byte(state.Boot()), []byte("an earlier boot"), 1), 0o600))
	s.open()
	refusal(t, fault.NotFound, "does not have")(cut.tryAttach(false))
	testbed.Eventually(t, "nothing is left", func() bool { return len(s.folders())+len(s.containers()) == 0 })
}

// find returns the path of name in each of the node's folders that has it.
func (s *service) find(name string) []string {
	s.tb.Helper()
	found, err := filepath.Glob(filepath.Join(s.opts.Dir, "files", "*", name))
	must(s.tb, err)
	return found
}

func TestDrainWaitsForEveryCopy(t *testing.T) {
	t.Parallel()
	s := newService(t, sandbox.HostOptions{Pool: 1})
	host := s.open()
	a := s.session("acme", control.Spec{}).attach()

	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if err := host.Drain(ended); !errors.Is(err, context.Canceled) || !strings.Contains(err.Error(), "1 of its sessions") {
		t.Errorf("a drain that is cut off says %v", err)
	}
	s.await("it is leaving", func(n control.NodeStatus) bool { return n.Draining && n.Leaving && n.Warm == 0 })
	refusal(t, fault.Exhausted, "draining")(s.session("acme", control.Spec{}).tryAttach(true))

	drained := make(chan error, 1)
	go func() { drained <- host.Drain(t.Context()) }()
	must(t, a.call(control.Stop))
	a.attach().expect("echo still here", "still here")
	if len(drained) > 0 {
		t.Error("the drain has ended with a copy left")
	}
	must(t, errors.Join(a.call(control.Purge), receive(t, drained)))
	if left := append(s.containers(), s.folders()...); len(left) > 0 {
		t.Errorf("the drain left %v", left)
	}
}

// A cable connects to the store, unless it is cut.
type cable struct {
	unixsock.Dialer
	cut atomic.Bool
}

func (c *cable) Dial(network, address string) (net.Conn, error) {
	if c.cut.Load() {
		return nil, net.ErrClosed
	}
	return c.Dialer.Dial(network, address)
}

func TestHostWaitsForNATSAndAuditsOnItsReturn(t *testing.T) {
	t.Parallel()
	s := newService(t, sandbox.HostOptions{Pool: -1})
	audits := make(chan control.AuditRequest, 100)
	s.coordinate(func(req control.AuditRequest) control.Audited {
		audits <- req
		return control.Audited{Installation: "ours"}
	})
	line := &cable{Dialer: unixsock.Dialer(filepath.Join(s.storeDir, "store.sock"))}
	line.cut.Store(true)
	conn, err := nats.Connect("", nats.SetCustomDialer(line), nats.SkipHostLookup(),
		nats.RetryOnFailedConnect(true), nats.MaxReconnects(-1), nats.ReconnectWait(10*time.Millisecond))
	must(t, err)
	defer conn.Close()
	time.AfterFunc(200*time.Millisecond, func() { line.cut.Store(false) })
	host, err := sandbox.OpenHost(t.Context(), conn, s.opts)
	must(t, err)
	defer host.Close()
	receive(t, audits)

	auditFollows := func(what string) {
		select {
		case <-audits:
		case <-time.After(20 * time.Second): // an empty node's timer takes 30
			t.Errorf("no audit followed %s", what)
		}
	}
	must(t, conn.ForceReconnect())
	auditFollows("a reconnect")

	must(t, host.Close())
	s.spawn()
	auditFollows("a restart")
	must(t, s.process.Signal(syscall.SIGSTOP))
	time.AfterFunc(1500*time.Millisecond, func() { _ = s.process.Signal(syscall.SIGCONT) }) // fails if the test has ended
	auditFollows("a pause")
}
