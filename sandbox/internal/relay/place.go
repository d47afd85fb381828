package relay

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"sync"

	"golang.org/x/time/rate"
)

// A place is the one connection that a sandbox may have. The runner takes it
// before the first command starts, and its token is the only one from then on.
type place struct {
	mu       sync.Mutex
	pin      string // the digest of the token
	taken    bool
	admitted bool
	present  bool          // an admitted connection has spoken
	greeted  chan struct{} // closed while present
}

func (p *place) take() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	free := !p.taken
	p.taken = true
	return free
}

func (p *place) admit(token string) bool {
	digest := fmt.Sprintf("%x", sha256.Sum256([]byte(token)))
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.pin == "" {
		p.pin = digest
	}
	p.admitted = p.pin == digest
	return p.admitted
}

func (p *place) greet() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.admitted && !p.present {
		p.present = true
		close(p.greeted)
	}
}

func (p *place) leave() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.present {
		p.greeted = make(chan struct{})
	}
	p.taken, p.admitted, p.present = false, false, false
}

// Pin returns what identifies the runner, or "" before it has connected.
func (r *Relay) Pin() string {
	r.place.mu.Lock()
	defer r.place.mu.Unlock()
	return r.place.pin
}

// Present reports whether the runner is connected, and has spoken.
func (r *Relay) Present() bool {
	r.place.mu.Lock()
	defer r.place.mu.Unlock()
	return r.place.present
}

// Greeted returns a channel that is closed once the runner is present.
func (r *Relay) Greeted() <-chan struct{} {
	r.place.mu.Lock()
	defer r.place.mu.Unlock()
	return r.place.greeted
}

// accept serves one connection at a time, and hangs up on any other.
func (r *Relay) accept() {
	for {
		conn, err := r.listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil: // out of descriptors, which may pass
		case r.place.take():
			r.serving.Go(func() {
				defer r.place.leave()
				defer context.AfterFunc(r.ctx, func() { conn.Close() })()
				r.cfg.Gate.Serve(r.cfg.ID, &throttled{Conn: conn, ctx: r.ctx, limiter: r.limiter}, r.place.admit)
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
