package egress

import (
	"context"
	"errors"
	"net"
	"sync/atomic"

	"github.com/berth/berth/bus"
	"github.com/berth/berth/sandbox/internal/allow"
)

// An upstream is a connection out, whose bytes are charged to the session.
type upstream struct {
	net.Conn
	ledger *ledger
	flow   *flow
	host   string
	unbind func()
	cut    atomic.Pointer[refusal] // set on reaching the limit on bytes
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
	n, err := u.Conn.Read(b)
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

func (u *upstream) CloseWrite() error { return closeWrite(u.Conn) }

func (u *upstream) cutOff() error {
	r := u.ledger.outOfBytes(u.host)
	u.cut.Store(r)
	u.judge(r.verdict)
	return r
}
