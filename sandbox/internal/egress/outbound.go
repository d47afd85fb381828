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

// An outbound is a connection out, whose bytes are charged to the session.
type outbound struct {
	net.Conn
	ledger *Ledger
	flow   *flow
	host   string
	unbind func()
	cut    atomic.Pointer[refusal] // set on reaching the limit on bytes

	halfClosed atomic.Bool
}

// dial makes every connection out, and records the verdict. The connection
// closes when ctx ends, and the caller must release it. Scheme, http or https,
// decides how an upstream proxy is used.
func (p *Proxy) dial(ctx context.Context, target allow.Target, scheme string) (*outbound, *refusal) {
	host := target.String()
	f, no := p.ledger.begin(host)
	if no != nil {
		return nil, no
	}
	dialCtx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := p.allow.Dial(dialCtx, target, p.via(target, scheme))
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
	return &outbound{Conn: conn, ledger: p.ledger, flow: f, host: host, unbind: closeWith(ctx, conn)}, nil
}

// absolute returns o's connection if it takes only absolute URIs, or else nil.
func (o *outbound) absolute() *absoluteConn {
	conn, _ := o.Conn.(*absoluteConn)
	return conn
}

// release closes o and its account.
func (o *outbound) release() {
	o.unbind()
	o.ledger.end(o.flow)
}

func (o *outbound) judge(verdict bus.Verdict) { o.ledger.judge(o.flow, verdict) }

// fail records that o went wrong, and returns what to tell the client: r,
// unless the real cause was the limit on bytes.
func (o *outbound) fail(r *refusal) *refusal {
	if cut := o.cut.Load(); cut != nil {
		return cut
	}
	o.judge(r.verdict)
	return r
}

func (o *outbound) Read(b []byte) (int, error) {
	if o.halfClosed.Load() {
		_ = o.SetReadDeadline(time.Now().Add(lingerTimeout))
	}
	return o.charge(o.Conn, b)
}

// charge reads from r at the session's expense.
func (o *outbound) charge(r io.Reader, b []byte) (int, error) {
	n, err := r.Read(b)
	if granted := o.ledger.spend(o.flow, n); granted < n {
		return granted, o.cutOff()
	}
	return n, err
}

func (o *outbound) Write(b []byte) (int, error) {
	granted := o.ledger.spend(o.flow, len(b))
	n, err := o.Conn.Write(b[:granted])
	if granted < len(b) {
		return n, o.cutOff()
	}
	return n, err
}

// CloseWrite passes on the end of the client's input. The client may be gone,
// so from here a server that falls silent loses its place.
func (o *outbound) CloseWrite() error {
	o.halfClosed.Store(true)
	_ = o.SetReadDeadline(time.Now().Add(lingerTimeout))
	return closeWrite(o.Conn)
}

// An inflated reader is charged for what it gives, which may be far more than
// came over the connection.
type inflated struct {
	out *outbound
	r   io.Reader
}

func (i inflated) Read(b []byte) (int, error) { return i.out.charge(i.r, b) }

func (o *outbound) cutOff() error {
	r := o.ledger.outOfBytes(o.host)
	o.cut.Store(r)
	o.judge(r.verdict)
	return r
}
