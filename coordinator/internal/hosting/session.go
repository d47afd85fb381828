package hosting

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/internal/control"
)

// A session is this coordinator's ownership of one, for one epoch.
type session struct {
	service *Service
	ref     Ref

	life context.Context // ends when the session is let go
	end  context.CancelFunc
	lose func() // lets go in the background, for callers that letGo would wait for

	// parting is set before life ends. Work that fails from then on fails for
	// that reason, which is neither for the log nor for a client.
	parting atomic.Bool

	opened  chan struct{} // closed when the fields below are set, or openErr is
	openErr error
	epoch   uint64
	log     *sessionLog
	sandbox *sandbox

	wake chan struct{} // the record has changed, or the last user has left
	turn chan struct{} // held by the task or the script that runs
	gone chan struct{} // closed when nothing of it runs any more

	// settling is held from a task's last event until the record says so too.
	settling sync.Mutex

	// still is held for reading by each step of a transfer, and for writing while
	// the files are saved or leave their node.
	still sync.RWMutex

	// snapshots counts this owner's. It belongs to the turn's holder.
	snapshots int

	// moveFailed is when the session last failed to leave its node. It belongs to
	// the goroutine of run, and to its tasks.
	moveFailed time.Time

	// scripted runs scripts between tasks. It belongs to the turn's holder.
	scripted *coordinator.Agent

	mu        sync.Mutex
	users     int
	lastUsed  time.Time
	retiring  bool
	cancels   int                  // of scripts
	transfers map[string]time.Time // those that are open, with their last steps
	work      work                 // that holds the turn
}

// work is a running task or script.
type work struct {
	agent  *coordinator.Agent
	cancel context.CancelFunc
	isTask bool
	job    string // of a script that is about to run
}

func newSession(s *Service, ref Ref) *session {
	h := &session{
		service: s, ref: ref, lastUsed: time.Now(), transfers: map[string]time.Time{},
		opened: make(chan struct{}), gone: make(chan struct{}), wake: make(chan struct{}, 1), turn: make(chan struct{}, 1),
	}
	// Not a child of the service's, since letGo must come first.
	h.life, h.end = context.WithCancel(context.Background())
	h.sandbox = &sandbox{owner: h}
	h.lose = sync.OnceFunc(func() { go h.letGo() })
	return h
}

// run is the whole life of the ownership.
func (h *session) run() {
	defer close(h.gone)
	h.turn <- struct{}{} // what the last owner left comes before any script
	h.openErr = h.open()
	close(h.opened)
	if h.openErr == nil {
		h.service.warn("a session was let go", h.ref, h.serve())
	}
	h.letGo()

	h.service.mu.Lock()
	defer h.service.mu.Unlock()
	delete(h.service.sessions, h.ref)
}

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

// serve runs the session's tasks, until it has been idle for long enough.
func (h *session) serve() error {
	err := h.finishInherited()
	<-h.turn
	draining := h.service.accepting.Done()
	for err == nil {
		r, ok := h.record()
		if !ok {
			return nil
		}
		if r.busy() && !h.service.draining() {
			err = h.runNextTask()
			continue
		}
		if h.needsCare(&r) {
			err = h.care()
			continue
		}
		wait, retire := h.idleness()
		if retire {
			return h.retire()
		}
		select {
		case <-h.wake:
		case <-time.After(wait):
		case <-draining:
			draining = nil
		case <-h.life.Done():
		}
	}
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

func (h *session) nudge() {
	select {
	case h.wake <- struct{}{}:
	default:
	}
}

// use keeps the session from retiring until done is called.
func (h *session) use(ctx context.Context) error {
	select {
	case <-h.opened:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if h.openErr != nil && !errors.Is(h.openErr, context.Canceled) {
		return h.openErr
	}
	h.mu.Lock()
	usable := !h.retiring && h.life.Err() == nil
	if usable {
		h.users++
	}
	h.mu.Unlock()
	if usable {
		return nil
	}
	select {
	case <-h.gone:
		return errMoved
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (h *session) done() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.users, h.lastUsed = h.users-1, time.Now()
	if h.users == 0 && h.service.draining() {
		h.nudge()
	}
}

// takeTurn waits until nothing else runs in the session. The caller gives the
// turn back by receiving from it.
func (h *session) takeTurn(ctx context.Context) error {
	select {
	case h.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-h.life.Done():
		return errMoved
	}
}

func (h *session) setWork(w work) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.work, h.lastUsed = w, time.Now()
}

// letGo gives the session up as a crash would: whatever runs in its sandbox goes
// on, for the next owner to find. It may be called twice.
func (h *session) letGo() {
	h.parting.Store(true)
	h.sandbox.detach() // first, or ending the work would cancel its script
	h.end()
}
