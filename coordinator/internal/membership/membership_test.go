package membership

import (
	"log/slog"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/berth/berth/coordinator/internal/session"
	"github.com/berth/berth/internal/control"
	"github.com/berth/berth/internal/proptest"
	"github.com/berth/berth/internal/version"
)

// Silence is counted in this coordinator's own heartbeats, so neither a pause nor a
// burst of heartbeats after one makes another member look dead.
func TestOnlyOwnHeartbeatsExpireOthers(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			lease, nodeTimeout := rapid.IntRange(2, 6).Draw(t, "lease"), rapid.IntRange(2, 9).Draw(t, "node timeout")
			v := New(Config{
				Self: "self", Log: slog.New(slog.DiscardHandler),
				Lease: time.Duration(lease) * control.BeatInterval, NodeTimeout: time.Duration(nodeTimeout) * control.BeatInterval,
			})
			peer, node := control.Member{ID: "peer"}, control.Member{ID: "node", Node: &control.NodeStatus{}}
			v.Heartbeat(peer)
			v.Heartbeat(node)
			var peerSilence, nodeSilence int
			t.Repeat(map[string]func(*rapid.T){
				"own heartbeats": func(t *rapid.T) {
					time.Sleep(time.Duration(rapid.IntRange(1, 100).Draw(t, "pause")) * control.BeatInterval)
					for range rapid.IntRange(1, 5).Draw(t, "burst") {
						v.Heartbeat(control.Member{ID: "self"})
					}
					peerSilence, nodeSilence = peerSilence+1, nodeSilence+1
				},
				"cut off": func(*rapid.T) { time.Sleep(time.Hour) },
				"peer": func(t *rapid.T) {
					peer.Left, peerSilence = rapid.Bool().Draw(t, "left"), 0
					v.Heartbeat(peer)
				},
				"node": func(t *rapid.T) {
					node.Protocol, nodeSilence = rapid.SampledFrom([]string{version.Protocol, "other"}).Draw(t, "protocol"), 0
					v.Heartbeat(node)
				},
				"": func(t *rapid.T) {
					if got, want := v.Alive("peer"), !peer.Left && peerSilence < lease; got != want {
						t.Fatalf("Alive is %t after %d heartbeats", got, peerSilence)
					}
					if got := v.NodeLost("node"); got != (nodeSilence >= nodeTimeout) {
						t.Fatalf("NodeLost is %t after %d heartbeats", got, nodeSilence)
					}
					compatible := node.Protocol == version.Protocol
					if _, listed := v.Nodes()["node"]; listed != (compatible && nodeSilence <= listedFor) {
						t.Fatalf("listed is %t for protocol %q after %d heartbeats", listed, node.Protocol, nodeSilence)
					}
					if !v.Alive("self") || v.Alive("") || v.Alive(session.Nobody) {
						t.Fatal("this coordinator must be alive, and an absent owner must not")
					}
				},
			})
		})
	})
}

func TestALoneCoordinatorOutlivesOwnersAndKeepsItsNode(t *testing.T) {
	v := New(Config{Self: "self", Alone: true, Lease: time.Hour})
	v.Heartbeat(control.Member{ID: "earlier"})
	if v.OwnedElsewhere(&session.Record{Owner: "earlier"}) || v.NodeLost("node") {
		t.Error("an earlier owner is alive, or the node is lost")
	}
}
