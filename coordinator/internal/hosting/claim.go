package hosting

import "github.com/berth/berth/internal/control"

// open claims the session, and fences its last owner out of the log.
func (h *session) open() error {
	s := h.service
	var last string
	r, err := s.update(h.life, h.ref, func(r *record) error {
		if s.ownedElsewhere(r) {
			return errMoved
		}
		last, r.Owner, r.Epoch = r.Owner, s.id, r.Epoch+1
		return nil
	})
	if err != nil {
		return err
	}
	if last != "" {
		s.metrics.takeovers.Inc()
		s.config.Log.Info("took a session over", "session", h.ref.Session, "epoch", r.Epoch)
	}
	stored, err := s.events.Take(h.life, h.ref.Session, r.Epoch)
	if err != nil {
		return err
	}
	h.epoch, h.log = r.Epoch, newSessionLog(h, stored)
	_, err = h.scriptAgent() // reads the log
	return err
}

// record returns the session's record, for as long as this owner holds it.
func (h *session) record() (record, bool) {
	entry, ok := h.service.records.Cached(h.ref.key())
	return entry.Value, ok && h.holds(&entry.Value) && h.life.Err() == nil
}

func (h *session) holds(r *record) bool { return r.Epoch == h.epoch || !control.Fencing }

// update changes the record as its owner.
func (h *session) update(change func(*record)) error {
	_, err := h.service.update(h.life, h.ref, func(r *record) error {
		if !h.holds(r) {
			return errMoved
		}
		r.LogSize = h.log.Size()
		change(r)
		return nil
	})
	return err
}

// updateCopy is update for news of one copy. It gives errLost if that has been abandoned.
func (h *session) updateCopy(copyID string, change func(*record)) error {
	var current bool
	err := h.update(func(r *record) {
		if current = r.Copy == copyID; current {
			change(r)
		}
	})
	if err == nil && !current {
		return errLost
	}
	return err
}

// recordChanged tells the owner, if that is here, of what others have written.
func (s *Service) recordChanged(key string) {
	s.mu.Lock()
	h := s.sessions[refOf(key)]
	s.mu.Unlock()
	if h == nil || !h.isOpen() {
		return
	}
	if _, ok := h.record(); !ok {
		h.lose()
		return
	}
	h.mu.Lock() // first, so that a cancel can't pass to the next task
	defer h.mu.Unlock()
	if r, _ := h.record(); r.Mail.Cancel != 0 && h.work.isTask {
		h.work.cancel()
	}
	h.nudge()
}

func (h *session) isOpen() bool {
	select {
	case <-h.opened:
		return h.openErr == nil
	default:
		return false
	}
}
