package cluster_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/e2e/internal/cluster"
	"github.com/berth/berth/internal/testbed"
)

func connect(t *testing.T, server *cluster.Process) (*nats.Conn, jetstream.JetStream) {
	t.Helper()
	conn, err := nats.Connect(server.URL)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	if err != nil {
		t.Fatal(err)
	}
	return conn, js
}

// A server that is cut off must have no way around the proxies, or no cut proves anything.
func TestACutServerHearsNothingUntilItIsHealed(t *testing.T) {
	testbed.NeedsDocker(t)
	c := cluster.ForTest(t, cluster.Options{Program: "unused", Servers: 3})
	cut := c.Servers[2]
	_, js := connect(t, c.Servers[0])
	behind, _ := connect(t, cut)
	if known := behind.DiscoveredServers(); len(known) > 0 {
		t.Errorf("a client has learnt of %v", known)
	}
	testbed.Eventually(t, "there is a stream", func() bool {
		_, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "S", Subjects: []string{"s"}, Replicas: 3})
		return err == nil
	})
	sub, err := behind.SubscribeSync("s")
	if err != nil {
		t.Fatal(err)
	}
	sent := 0
	store := func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		sent++
		_, err := js.Publish(ctx, "s", []byte(strconv.Itoa(sent)))
		return err == nil
	}
	heard := func(from int) bool {
		for {
			msg, err := sub.NextMsg(100 * time.Millisecond)
			if err != nil {
				return false
			} else if n, _ := strconv.Atoi(string(msg.Data)); n >= from {
				return true
			}
		}
	}
	testbed.Eventually(t, "the server hears", func() bool { return store() && heard(sent) })

	cut.Cut()
	first := sent + 1
	testbed.Eventually(t, "the majority stores a message", store)
	if heard(first) {
		t.Fatal("a message crossed the cut")
	}
	cut.Heal()
	testbed.Eventually(t, "the server hears again", func() bool { return store() && heard(first) })
}
