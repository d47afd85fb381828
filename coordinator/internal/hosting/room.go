package hosting

import (
	"context"
	"maps"
	"time"

	"github.com/berth/berth/internal/control"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/rpc"
)

// starvedTime is how long others make way for a tenant that found no room.
const starvedTime = 15 * time.Second

// noteRoom remembers whether a tenant's last try for a container found room.
func (s *Service) noteRoom(tenant string, found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.starved[tenant] = time.Now(); found {
		delete(s.starved, tenant)
	}
}

// checkShare refuses a script while a tenant with fewer sessions at work has no
// room. Scripts don't queue, and a stream of them would keep a container for good.
func (s *Service) checkShare(tenant string) error {
	s.mu.Lock()
	maps.DeleteFunc(s.starved, func(_ string, at time.Time) bool { return time.Since(at) > starvedTime })
	starved := maps.Clone(s.starved)
	s.mu.Unlock()
	if len(starved) == 0 {
		return nil
	}
	working := map[string]int{}
	for _, h := range s.owned() {
		if len(h.turn) > 0 && h.sandbox.attached() {
			working[h.ref.Tenant]++
		}
	}
	for other := range starved {
		if working[tenant] > working[other]+1 {
			return fault.Exhausted.Errorf("the service is full (--capacity), and another tenant is waiting for its share").After(2 * time.Second)
		}
	}
	return nil
}

// evictIdle is a coordinator's method, which makes room on any of some nodes.
const evictIdle rpc.Method[map[string]bool, bool] = "evict"

// evict stops an idle container on one of these nodes, whichever coordinator owns
// its session, and reports whether there was any.
func (s *Service) evict(ctx context.Context, nodes map[string]bool) bool {
	if s.evictOwn(ctx, nodes) {
		return true
	}
	asked := map[string]bool{}
	for _, entry := range s.records.List("") {
		if r := &entry.Value; nodes[r.Node] && !r.busy() && !asked[r.Owner] && s.ownedElsewhere(r) {
			asked[r.Owner] = true
			if evicted, _ := evictIdle.Call(ctx, s.config.Conn, control.CoordinatorAddress(r.Owner), nodes); evicted {
				return true
			}
		}
	}
	return false
}

// evictOwn is evict for this coordinator's sessions, of which it takes the one
// that has been idle longest.
func (s *Service) evictOwn(ctx context.Context, nodes map[string]bool) bool {
	for {
		var oldest *session
		var since time.Time
		for _, h := range s.owned() {
			if used, ok := h.evictable(nodes, false); ok && (oldest == nil || used.Before(since)) {
				oldest, since = h, used
			}
		}
		if oldest == nil {
			return false
		}
		if _, ok := oldest.evictable(nodes, true); !ok {
			continue
		}
		select {
		case <-oldest.gone:
			return true
		case <-ctx.Done():
			return false
		}
	}
}

// evictable reports whether the session is idle on one of the nodes, and since
// when. With take, it then begins to retire.
func (h *session) evictable(nodes map[string]bool, take bool) (since time.Time, ok bool) {
	if !h.isOpen() {
		return since, false
	}
	r, ok := h.record()
	h.mu.Lock()
	defer h.mu.Unlock()
	ok = ok && nodes[r.Node] && !r.busy() && !h.inUse() && len(h.turn) == 0 && !h.retiring
	if ok && take {
		h.retiring = true
		h.nudge()
	}
	return h.lastUsed, ok
}
