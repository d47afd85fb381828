package lifecycle

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/coordinator/client"
	"github.com/berth/berth/e2e/internal/cluster"
	"github.com/berth/berth/internal/control"
	"github.com/berth/berth/internal/expect"
	"github.com/berth/berth/internal/testbed"
	"github.com/berth/berth/internal/version"
)

// beatAsLaterNode sends a node's heartbeats as a release of protocol 999 would,
// with room for every session.
func beatAsLaterNode(t *testing.T, conn *nats.Conn, node string) (stop func()) {
	t.Helper()
	beat := fmt.Appendf(nil, `{"id":%q,"protocol":"999","node":{"capacity":1000000},"new":1}`, node)
	ctx, cancel := context.WithCancel(t.Context())
	var beating sync.WaitGroup
	beating.Go(func() {
		for ticks := time.Tick(control.BeatInterval / 4); ctx.Err() == nil; <-ticks {
			if err := conn.Publish(control.MembersSubject, beat); err != nil {
				t.Error(err)
			}
		}
	})
	stop = func() { cancel(); beating.Wait() }
	t.Cleanup(stop)
	return stop
}

func TestNodeOfAnotherProtocolGetsNoWorkAndKeepsItsFiles(t *testing.T) {
	t.Parallel()
	all, c, key := startCluster(t, 1, 4, soonLost)
	s, upgraded := newSession(t, all.Dir, c), all.Nodes[0]
	s.exec(`await writeFile({path: "unsaved", content: "kept"})`)
	other, err := all.AddNode(t.Context())
	must(t, err)
	conn, err := nats.Connect(all.Servers[0].URL)
	must(t, err)
	t.Cleanup(conn.Close)

	upgraded.Kill()
	stop := beatAsLaterNode(t, conn, upgraded.ID)
	warnings := func() []cluster.Record {
		return slices.DeleteFunc(all.Coordinators[0].Records(), func(r cluster.Record) bool {
			return r.Node != upgraded.ID || !strings.Contains(r.Error, "protocol")
		})
	}
	testbed.Eventually(t, "the coordinator warns", func() bool { return len(warnings()) > 0 })
	says := []string{`protocol "999"`, fmt.Sprintf("this coordinator %q", version.Protocol), "run the same release"}
	expect.Contains(t, warnings()[0].Error, says...)

	fresh := newSession(t, all.Dir, c)
	fresh.exec("return 1")
	if fresh.node() != other.ID {
		t.Fatalf("a new session went to node %s, want %s", fresh.node(), other.ID)
	}

	// A coordinator measures --node-timeout, here 5s, in its own heartbeats.
	warned := len(warnings())
	var beats atomic.Int32
	_, err = control.Listen(conn, func(member control.Member) {
		if member.Node == nil {
			beats.Add(1)
		}
	})
	must(t, err)
	testbed.Eventually(t, "a silent node would be lost", func() bool { return beats.Load() > 7 })

	impatient := all.Client(key, client.WithRetry(0))
	_, err = impatient.Execute(t.Context(), s.id, client.Script{Script: "return 1"})
	if client.Status(err) != http.StatusServiceUnavailable {
		t.Fatalf("a script on that node got %v, want a 503", err)
	}
	expect.Contains(t, err.Error(), says...)
	if n := len(warnings()); n != warned {
		t.Errorf("the coordinator repeated its warning %d times", n-warned)
	}

	must(t, upgraded.Restart(t.Context()))
	stop()
	testbed.Eventually(t, "the node gets work again", func() bool {
		_, err := impatient.Execute(t.Context(), s.id, client.Script{Script: "return 1"})
		return client.Status(err) != http.StatusServiceUnavailable
	})
	if got := s.exec(`return readFile("unsaved")`); got != "kept" {
		t.Errorf("the file that no snapshot has is %q", got)
	}
}
