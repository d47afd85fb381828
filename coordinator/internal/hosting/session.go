package hosting

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth/berth/coordinator"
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

	// abandoning is held until the record says that a copy is given up. Its node
	// may be back before then, and must get no script or attachment meanwhile.
	abandoning sync.Mutex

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

func newSession(s *Service, ref Ref) *session {
	h := &session{
		service: s, ref: ref, lastUsed: time.Now(), transfers: map[string]time.Time{},
		opened: make(chan struct{}), gone: make(chan struct{}), wake: make(chan struct{}, 1), turn: make(chan struct{}, 1),
	}
	// Not a child of the service's, since letGo must come first.
	h.life, h.end = context.WithCancel(context.Background())
	h.sandbox = &sandbox{owner: h}
	h.lose = sync.OnceFunc(func() {
		h.parting.Store(true)
		go h.letGo()
	})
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

func (h *session) nudge() {
	select {
	case h.wake <- struct{}{}:
	default:
	}
}

// letGo gives the session up as a crash would: whatever runs in its sandbox goes
// on, for the next owner to find. It may be called twice.
func (h *session) letGo() {
	h.parting.Store(true)
	h.sandbox.detach() // first, or ending the work would cancel its script
	h.end()
}
