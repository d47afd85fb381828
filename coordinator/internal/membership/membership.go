// Package membership tracks which coordinators and nodes are alive, as one
// coordinator sees it, and so decides when a lease has expired or a node is lost.
//
// Its clock is the coordinator's own heartbeat, heard back over NATS. Time
// therefore stops while the coordinator is paused or cut off, and it never
// mistakes its own trouble for the death of others. A wrong verdict is still
// safe: it leads to a takeover, and the old owner is fenced.
//
// A node that speaks another protocol gets no work, and so is not listed. Its
// heartbeats still count, so its volumes are not given up as lost.
package membership

import (
	"log/slog"
	"maps"
	"sync"
	"time"

	"github.com/berth/berth/coordinator/internal/session"
	"github.com/berth/berth/internal/control"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/version"
)

// These are in heartbeats of silence.
const (
	listedFor   = 3    // a node is listed by Nodes for this long
	forgetAfter = 3600 // a member is dropped from memory after this long
)

// Config describes a [View].
type Config struct {
	// Self is this coordinator's id.
	Self string

	// Alone says that no other coordinator uses the store. Then other owners
	// are dead at once, and no node is ever given up.
	Alone bool

	// Lease and NodeTimeout are how long a coordinator and a node may be silent.
	Lease, NodeTimeout time.Duration

	Log *slog.Logger
}

// A View is one coordinator's view of the members. It is safe for concurrent use.
type View struct {
	config Config

	mu      sync.Mutex
	now     int       // the number of this coordinator's own heartbeats
	ticked  time.Time // when now last rose
	members map[string]entry
}

type entry struct {
	control.Member
	heard int
}

// checkProtocol returns an error if the member is a node of another protocol.
func (e entry) checkProtocol() error {
	if e.Node == nil || e.Protocol == version.Protocol {
		return nil
	}
	return fault.Unavailable.Errorf(
		"node %s speaks protocol %q, and this coordinator %q: run the same release of Berth on both",
		e.ID, e.Protocol, version.Protocol)
}

// New returns a view with no members. The caller passes it every heartbeat.
func New(config Config) *View { return &View{config: config, members: map[string]entry{}} }

// Self returns this coordinator's id.
func (v *View) Self() string { return v.config.Self }

// Heartbeat records a member's heartbeat.
func (v *View) Heartbeat(member control.Member) {
	v.mu.Lock()
	defer v.mu.Unlock()
	// A roll call, or the end of a pause, brings several heartbeats at once, which count as one.
	if member.ID == v.config.Self && time.Since(v.ticked) > control.BeatInterval*3/4 {
		v.now, v.ticked = v.now+1, time.Now()
		maps.DeleteFunc(v.members, func(_ string, e entry) bool { return v.now-e.heard > forgetAfter })
	}
	last, e := v.members[member.ID], entry{member, v.now}
	if err := e.checkProtocol(); err != nil && (last.Node == nil || last.Protocol != e.Protocol) {
		v.config.Log.Warn("a node gets no work, and its sessions wait", "node", e.ID, "error", err)
	}
	v.members[e.ID] = e
}

// silence returns how long a member has not been heard, and whether it said that
// it has left. An unknown member counts as silent from the first call about it.
func (v *View) silence(id string) (silence time.Duration, left bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	e, known := v.members[id]
	if !known {
		e = entry{control.Member{ID: id}, v.now}
		v.members[id] = e
	}
	return time.Duration(v.now-e.heard) * control.BeatInterval, e.Left
}

// Alive reports whether a session's owner still holds its leases.
func (v *View) Alive(owner string) bool {
	switch {
	case owner == v.config.Self:
		return true
	case owner == "" || owner == session.Nobody || v.config.Alone:
		return false
	}
	silence, left := v.silence(owner)
	return !left && silence < v.config.Lease
}

// OwnedElsewhere reports whether another coordinator holds the session's lease.
func (v *View) OwnedElsewhere(r *session.Record) bool {
	return r.Owner != v.config.Self && v.Alive(r.Owner)
}

// NodeLost reports whether a node has been silent for too long to wait for.
func (v *View) NodeLost(node string) bool {
	if node == "" || v.config.Alone {
		return false
	}
	silence, _ := v.silence(node)
	return silence >= v.config.NodeTimeout
}

// NodeLeaving reports whether a node is connected, and asks its sessions to move off it.
func (v *View) NodeLeaving(node string) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	e := v.members[node]
	return node != "" && v.listed(e) && e.Node.Leaving
}

// CheckProtocol returns an error if a node was last heard to speak another protocol.
func (v *View) CheckProtocol(node string) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.members[node].checkProtocol()
}

// Nodes returns the nodes of this protocol that have been heard lately, by id.
func (v *View) Nodes() map[string]control.NodeStatus {
	v.mu.Lock()
	defer v.mu.Unlock()
	nodes := map[string]control.NodeStatus{}
	for id, e := range v.members {
		if v.listed(e) {
			nodes[id] = *e.Node
		}
	}
	return nodes
}

func (v *View) listed(e entry) bool {
	return e.Node != nil && !e.Left && e.Protocol == version.Protocol && v.now-e.heard <= listedFor
}
