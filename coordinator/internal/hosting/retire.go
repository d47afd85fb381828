package hosting

import (
	"errors"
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
	if h.inUse() {
		return min(timeout, transferIdle), false
	}
	left = timeout - time.Since(h.lastUsed)
	h.retiring = h.retiring || left <= 0 || h.service.draining()
	return left, h.retiring
}

// retire ends the ownership of an idle session in good order. The container is
// stopped, unless this coordinator is leaving it to others.
func (h *session) retire() error {
	s := h.service
	next, saved := "", false
	if s.draining() && !s.config.Alone {
		next = nobody
	} else {
		if !s.config.Alone { // a lone node's files are as safe as its snapshots
			err := h.save(h.life)
			saved = err == nil
			s.warn("an idle session has no new snapshot", h.ref, errors.Join(err, h.reportLoss(h.life)))
		}
		// Should this fail, the node's audit finds the container.
		s.warn("a container was not stopped", h.ref, h.sandbox.stopContainer(h.life))
	}
	return h.update(func(r *record) { r.Owner, r.Updated, r.Saved = next, h.lastUsed.UTC(), r.Made && (r.Saved || saved) })
}
