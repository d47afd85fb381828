package egress

import (
	"context"
	"io"
	"net"
	"net/http"
	"sync"
)

// closeWith closes c when ctx ends or release is called, whichever is first.
func closeWith(ctx context.Context, c io.Closer) (release func()) {
	shut := sync.OnceFunc(func() { _ = c.Close() })
	stop := context.AfterFunc(ctx, shut)
	return func() {
		stop()
		shut()
	}
}

// closeWrite tells c's peer that nothing more is coming.
func closeWrite(c net.Conn) error {
	if half, ok := c.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return c.Close()
}

// A readerConn is a connection that is read through r, which may hold bytes
// that were already taken from it.
type readerConn struct {
	net.Conn
	r io.Reader
}

func (c readerConn) Read(b []byte) (int, error) { return c.r.Read(b) }
func (c readerConn) CloseWrite() error          { return closeWrite(c.Conn) }

// serveHTTP answers requests on conn. It returns once conn is closed, or the
// handler that hijacked it has returned.
func serveHTTP(conn net.Conn, handle http.HandlerFunc) {
	var handlers sync.WaitGroup
	defer handlers.Wait()
	l := &soleListener{conn: conn, done: make(chan struct{})}
	server := http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			handlers.Add(1)
			defer handlers.Done()
			handle(w, r)
		}),
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateClosed || state == http.StateHijacked {
				close(l.done)
			}
		},
		ReadHeaderTimeout:            handshakeTimeout,
		IdleTimeout:                  idleTimeout,
		MaxHeaderBytes:               maxHeaderBytes,
		DisableGeneralOptionsHandler: true,
		ErrorLog:                     quiet,
	}
	_ = server.Serve(l) // always net.ErrClosed
}

// A soleListener accepts one connection, and then fails once done is closed.
type soleListener struct {
	conn     net.Conn
	accepted bool
	done     chan struct{}
}

func (l *soleListener) Accept() (net.Conn, error) {
	if l.accepted {
		<-l.done
		return nil, net.ErrClosed
	}
	l.accepted = true
	return l.conn, nil
}

func (l *soleListener) Addr() net.Addr { return l.conn.LocalAddr() }
func (l *soleListener) Close() error   { return nil }

// copyBufferBytes is large because a download's cost is in its system calls.
const copyBufferBytes = 256 << 10

var buffers bufferPool

// A bufferPool lends the buffers that connections are copied through.
type bufferPool struct{ pool sync.Pool }

func (p *bufferPool) Get() []byte {
	if b, ok := p.pool.Get().(*[]byte); ok {
		return *b
	}
	return make([]byte, copyBufferBytes)
}

func (p *bufferPool) Put(b []byte) { p.pool.Put(&b) }
