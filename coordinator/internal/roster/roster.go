// Package roster owns one coordinator's view of which members of the service
// are alive.
//
// Its clock is the coordinator's own heartbeat, heard back over NATS. So time
// stands still while the coordinator is paused or cut off, and it never takes
// its own trouble for the death of others. A wrong verdict is safe all the same:
// it leads to a takeover, and that is fenced.
//
// A node of another protocol is of no use, and so is not listed. It is heard all
// the same, so its sessions are not taken for lost.
package roster

import (
	"log/slog"
	"maps"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/control"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/version"
)

// forgetAfter is the silence, in heartbeats, after which a member is dropped.
const forgetAfter = 3600

// A Roster is safe for concurrent use.
type Roster struct {
	self string
	log  *slog.Logger
	sub  *nats.Subscription

	mu      sync.Mutex
	now     int       // in heartbeats
	ticked  time.Time // when it last moved
	members map[string]entry
}

type entry struct {
	control.Member
	heard int
}

// mismatch returns an error if the member is a node of another protocol.
func (e entry) mismatch() error {
	if e.Node == nil || e.Protocol == version.Protocol {
		return nil
	}
	return fault.Unavailable.Errorf("node %s speaks protocol %q, and this coordinator %q: run the same release of Berth on both",
		e.ID, e.Protocol, version.Protocol)
}

// Open listens for members, of which self is this coordinator.
func Open(conn *nats.Conn, self string, log *slog.Logger) (r *Roster, err error) {
	r = &Roster{self: self, log: log, members: map[string]entry{}}
	r.sub, err = control.Listen(conn, r.hear)
	return r, err
}

func (r *Roster) hear(member control.Member) {
	r.mu.Lock()
	defer r.mu.Unlock()
	// A roll call, or the end of a pause, brings several beats at once.
	if member.ID == r.self && time.Since(r.ticked) > control.BeatInterval*3/4 {
		r.now, r.ticked = r.now+1, time.Now()
		maps.DeleteFunc(r.members, func(_ string, e entry) bool { return r.now-e.heard > forgetAfter })
	}
	last, e := r.members[member.ID], entry{member, r.now}
	if err := e.mismatch(); err != nil && (last.Node == nil || last.Protocol != e.Protocol) {
		r.log.Warn("a node gets no work, and its sessions wait", "node", e.ID, "error", err)
	}
	r.members[e.ID] = e
}

// CheckProtocol returns an error if a node was last heard to speak another protocol.
func (r *Roster) CheckProtocol(node string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.members[node].mismatch()
}

// Silence returns how long a member has not been heard, and whether it said
// that it was leaving. An unknown one is silent from the first question.
func (r *Roster) Silence(id string) (silence time.Duration, left bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	e, known := r.members[id]
	if !known {
		e = entry{control.Member{ID: id}, r.now}
		r.members[id] = e
	}
	return time.Duration(r.now-e.heard) * control.BeatInterval, e.Left
}

// Nodes returns the nodes of this protocol that have been heard lately, by id.
func (r *Roster) Nodes() map[string]control.NodeStatus {
	r.mu.Lock()
	defer r.mu.Unlock()
	nodes := map[string]control.NodeStatus{}
	for id, e := range r.members {
		if r.present(e) {
			nodes[id] = *e.Node
		}
	}
	return nodes
}

// Leaving reports whether a node is there, and asks to be rid of its sessions.
func (r *Roster) Leaving(node string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	e := r.members[node]
	return r.present(e) && e.Node.Leaving
}

func (r *Roster) present(e entry) bool {
	const lately = 3 // heartbeats
	return e.Node != nil && !e.Left && e.Protocol == version.Protocol && r.now-e.heard <= lately
}

// Close stops listening.
func (r *Roster) Close() {
	_ = r.sub.Unsubscribe() // fails only if it is already done
}
