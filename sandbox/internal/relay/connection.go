package relay

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net"
	"sync"

	"golang.org/x/time/rate"

	"github.com/berth/berth/internal/unixsock"
)

// A connSlot holds the one connection that a sandbox may have. The runner takes
// it before the first command starts, and from then on only its token is admitted.
type connSlot struct {
	mu       sync.Mutex
	pin      string // the digest of the token
	taken    bool
	admitted bool
	present  bool          // an admitted connection has sent a message
	greeted  chan struct{} // closed while present
}

func (s *connSlot) take() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	free := !s.taken
	s.taken = true
	return free
}

func (s *connSlot) admit(token string) bool {
	digest := fmt.Sprintf("%x", sha256.Sum256([]byte(token)))
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pin == "" {
		s.pin = digest
	}
	s.admitted = s.pin == digest
	return s.admitted
}

func (s *connSlot) markPresent() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.admitted && !s.present {
		s.present = true
		close(s.greeted)
	}
}

func (s *connSlot) release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.present {
		s.greeted = make(chan struct{})
	}
	s.taken, s.admitted, s.present = false, false, false
}

// Pin returns the digest of the runner's token, or "" before it has connected.
func (r *Relay) Pin() string {
	r.slot.mu.Lock()
	defer r.slot.mu.Unlock()
	return r.slot.pin
}

// Present reports whether the runner is connected, and has sent a message.
func (r *Relay) Present() bool {
	r.slot.mu.Lock()
	defer r.slot.mu.Unlock()
	return r.slot.present
}

// Greeted returns a channel that is closed once the runner is present.
func (r *Relay) Greeted() <-chan struct{} {
	r.slot.mu.Lock()
	defer r.slot.mu.Unlock()
	return r.slot.greeted
}

// accept serves one connection at a time, and hangs up on any other.
func (r *Relay) accept() {
	for {
		conn, err := unixsock.Accept(r.listener)
		switch {
		case err != nil:
			return
		case r.slot.take():
			r.serving.Go(func() {
				defer r.slot.release()
				defer context.AfterFunc(r.ctx, func() { conn.Close() })()
				r.cfg.Gate.serve(r.cfg.ID, &throttled{Conn: conn, ctx: r.ctx, limiter: r.limiter}, r.slot.admit)
			})
		default:
			conn.Close()
		}
		_ = r.limiter.WaitN(r.ctx, connectionCost) // fails only when the listener is about to close
	}
}

// throttled is a connection that is read no faster than its limiter allows.
type throttled struct {
	net.Conn
	ctx     context.Context
	limiter *rate.Limiter
}

func (t *throttled) Read(p []byte) (int, error) {
	n, err := t.Conn.Read(p)
	if err != nil {
		return n, err
	}
	return n, t.limiter.WaitN(t.ctx, n)
}
