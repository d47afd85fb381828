package hosting

import (
	"context"
	"time"
)

// idleness returns how long the session may still be idle. If that is over, the
// session takes no more users, and has to retire.
func (h *session) idleness() (left time.Duration, retire bool) {
	config := h.service.config
	timeout := config.IdleTimeout
	if config.Retention > 0 {
		timeout = min(timeout, config.Retention)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.users > 0 {
		return timeout, false
	}
	left = timeout - time.Since(h.lastUsed)
	h.retiring = h.retiring || left <= 0 || h.service.accepting.Err() != nil
	return left, h.retiring
}

// retire ends the ownership of an idle session in good order. The container is
// stopped, unless this coordinator is leaving it to others.
func (h *session) retire() error {
	s := h.service
	next, saved := "", false
	if s.accepting.Err() != nil && !s.config.Alone {
		next = nobody
	} else {
		if !s.config.Alone { // a lone node's files are as safe as its snapshots
			err := h.save(h.life)
			saved = err == nil
			s.warn("an idle session has no new snapshot", h.ref, err)
		}
		// Should this fail, the node's audit finds the container.
		s.warn("a container was not stopped", h.ref, h.sandbox.stopContainer(h.life))
	}
	return h.update(func(r *record) { r.Owner, r.Updated, r.Saved = next, h.lastUsed.UTC(), r.Made && (r.Saved || saved) })
}

// evict retires the session that has been idle longest with a container on one
// of these nodes, and reports whether there was any.
func (s *Service) evict(ctx context.Context, nodes map[string]bool) bool {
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
	ok = ok && nodes[r.Node] && !r.busy() && h.users == 0 && h.work.cancel == nil && !h.retiring
	if ok && take {
		h.retiring = true
		h.nudge()
	}
	return h.lastUsed, ok
}
