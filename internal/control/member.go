package control

import (
	"encoding/json"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/version"
)

// MembersSubject carries every member's heartbeat.
const MembersSubject = "berth.members"

// BeatInterval is the time between a member's heartbeats.
const BeatInterval = time.Second

// requestSubject asks every member for a heartbeat now.
const requestSubject = "berth.members.roll"

// A Member is the heartbeat of a coordinator or a node. Members of every
// protocol must be able to read it, so its subject stays, and its JSON only
// gains fields.
type Member struct {
	// ID is new for each run of a coordinator. A node keeps its own, with its files.
	ID string `json:"id"`

	// Protocol is the member's [version.Protocol]. [Announce] sets it.
	Protocol string `json:"protocol"`

	// Node is nil for a coordinator.
	Node *NodeStatus `json:"node,omitempty"`

	// Left marks the last heartbeat of a member that stopped in good order.
	Left bool `json:"left,omitempty"`
}

// NodeStatus says how much a node holds.
type NodeStatus struct {
	Capacity int `json:"capacity"`
	Running  int `json:"running"` // containers that sessions have
	Warm     int `json:"warm"`    // containers in the pool

	// Draining says that the node takes no new volumes.
	Draining bool `json:"draining,omitempty"`

	// Leaving asks coordinators to move the node's sessions elsewhere.
	Leaving bool `json:"leaving,omitempty"`

	// Disk is the bytes of each tenant's volumes, by the tenant's id.
	Disk map[string]int64 `json:"disk,omitempty"`
}

// Announce sends heartbeats until leave is called, which sends the last one and
// may be called twice. describe must be safe for concurrent use.
func Announce(conn *nats.Conn, describe func() Member) (leave func(), err error) {
	beat := func(left bool) {
		member := describe()
		member.Protocol, member.Left = version.Protocol, left
		if data, err := json.Marshal(member); err == nil {
			_ = conn.Publish(MembersSubject, data) // the next one follows soon
		}
	}
	requests := make(chan *nats.Msg, 1)
	sub, err := conn.ChanSubscribe(requestSubject, requests)
	if err != nil {
		return nil, fmt.Errorf("join the service: %w", err)
	}
	stop := make(chan struct{})
	var beating sync.WaitGroup
	beating.Go(func() {
		ticker := time.NewTicker(BeatInterval)
		defer ticker.Stop()
		for {
			beat(false)
			select {
			case <-ticker.C:
			case <-requests:
			case <-stop:
				return
			}
		}
	})
	return sync.OnceFunc(func() {
		_ = sub.Unsubscribe() // fails only if the connection has closed
		close(stop)
		beating.Wait()
		beat(true)
		_ = conn.FlushTimeout(BeatInterval) // If this is lost, the others notice the missing heartbeats.
	}), nil
}

// Listen calls receive with each heartbeat, on one goroutine, and asks for one from
// every member at once.
func Listen(conn *nats.Conn, receive func(Member)) (*nats.Subscription, error) {
	sub, err := conn.Subscribe(MembersSubject, func(msg *nats.Msg) {
		var member Member
		if json.Unmarshal(msg.Data, &member) == nil {
			receive(member)
		}
	})
	if err != nil {
		return nil, fmt.Errorf("listen for members: %w", err)
	}
	_ = conn.Publish(requestSubject, nil) // If this is lost, the regular heartbeats follow.
	return sub, nil
}
