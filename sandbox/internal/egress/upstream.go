package egress

import (
	"context"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/berth/berth/bus"
	"github.com/berth/berth/internal/allow"
)

// An upstream is a connection out, whose bytes are charged to the session.
type upstream struct {
	net.Conn
	ledger *Ledger
	flow   *flow
	host   string
	unbind func()
	cut    atomic.Pointer[refusal] // set on reaching the limit on bytes

	halfClosed atomic.Bool
}

// dial makes every connection out, and records the verdict. The connection
// closes when ctx ends, and the caller must release it.
func (p *Proxy) dial(ctx context.Context, target allow.Target) (*upstream, *refusal) {
	host := target.String()
	f, no := p.ledger.begin(host)
	if no != nil {
		return nil, no
	}
	dialCtx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := p.allow.Dial(dialCtx, target)
	if err != nil {
		no = failed("can't reach %s: %v", host, err)
		if r, ok := errors.AsType[*allow.Refusal](err); ok {
			no = denied("%v", r)
			p.ledger.refund()
		}
		p.ledger.judge(f, no.verdict)
		p.ledger.end(f)
		return nil, no
	}
	p.ledger.judge(f, bus.VerdictAllowed)
	return &upstream{Conn: conn, ledger: p.ledger, flow: f, host: host, unbind: closeWith(ctx, conn)}, nil
}

// release closes u and its account.
func (u *upstream) release() {
	u.unbind()
	u.ledger.end(u.flow)
}

func (u *upstream) judge(verdict bus.Verdict) { u.ledger.judge(u.flow, verdict) }

// fail records that u went wrong, and returns what to tell the client: r,
// unless the real cause was the limit on bytes.
func (u *upstream) fail(r *refusal) *refusal {
	if cut := u.cut.Load(); cut != nil {
		return cut
	}
	u.judge(r.verdict)
	return r
}

func (u *upstream) Read(b []byte) (int, error) {
	if u.halfClosed.Load() {
		_ = u.SetReadDeadline(time.Now().Add(lingerTimeout))
	}
	return u.charge(u.Conn, b)
}

// charge reads from r at the session's expense.
func (u *upstream) charge(r io.Reader, b []byte) (int, error) {
	n, err := r.Read(b)
	if granted := u.ledger.spend(u.flow, n); granted < n {
		return granted, u.cutOff()
	}
	return n, err
}

func (u *upstream) Write(b []byte) (int, error) {
	granted := u.ledger.spend(u.flow, len(b))
	n, err := u.Conn.Write(b[:granted])
	if granted < len(b) {
		return n, u.cutOff()
	}
	return n, err
}

// CloseWrite passes on the end of the client's input. The client may be gone,
// so from here a server that falls silent loses its place.
func (u *upstream) CloseWrite() error {
	u.halfClosed.Store(true)
	_ = u.SetReadDeadline(time.Now().Add(lingerTimeout))
	return closeWrite(u.Conn)
}

// An inflated reader is charged for what it gives, which may be far more than
// came over the connection.
type inflated struct {
	up *upstream
	r  io.Reader
}

func (i inflated) Read(b []byte) (int, error) { return i.up.charge(i.r, b) }

func (u *upstream) cutOff() error {
	r := u.ledger.outOfBytes(u.host)
	u.cut.Store(r)
	u.judge(r.verdict)
	return r
}
