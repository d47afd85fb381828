// Package embedded owns the NATS servers that run inside Berth's programs: a
// [Store], which is a main bus with JetStream, and a [Gate], which sandboxes
// connect to. Neither listens on a network.
package embedded

import (
	"errors"
	"fmt"
	"io"
	"net"
	"sync"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

func start(opts *server.Options) (*server.Server, error) {
	opts.DontListen, opts.NoSigs = true, true
	srv, err := server.NewServer(opts)
	if err != nil {
		return nil, fmt.Errorf("configure NATS: %w", err)
	}
	log := &fatalLog{}
	srv.SetLogger(log, false, false)
	srv.Start()
	if err := log.err(); err != nil {
		stop(srv)
		return nil, fmt.Errorf("start NATS: %w", err)
	}
	return srv, nil
}

func stop(srv *server.Server) {
	srv.Shutdown()
	srv.WaitForShutdown()
}

func connect(srv *server.Server, opts ...nats.Option) (*nats.Conn, error) {
	// Without a handler, a subscription that a sandbox floods writes to standard error.
	quiet := nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})
	conn, err := nats.Connect("", append(opts, nats.InProcessServer(srv), quiet)...)
	if err != nil {
		return nil, fmt.Errorf("connect to embedded NATS: %w", err)
	}
	return conn, nil
}

// bridge makes client a client of srv, reading its side from input, until
// either hangs up. It closes client.
func bridge(srv *server.Server, client net.Conn, input io.Reader) {
	defer client.Close()
	inner, err := srv.InProcessConn()
	if err != nil {
		return // the server has stopped
	}
	var wg sync.WaitGroup
	pump := func(dst io.Writer, src io.Reader) {
		_, _ = io.Copy(dst, src) // whatever ends one direction ends both
		client.Close()
		inner.Close()
	}
	wg.Go(func() { pump(client, inner) })
	pump(inner, input)
	wg.Wait()
}

// fatalLog keeps the errors of a failed start, which NATS only logs.
type fatalLog struct {
	mu    sync.Mutex
	fatal error
}

func (l *fatalLog) err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.fatal
}

func (l *fatalLog) Fatalf(format string, args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.fatal = errors.Join(l.fatal, fmt.Errorf(format, args...))
}

func (*fatalLog) Errorf(string, ...any)  {}
func (*fatalLog) Warnf(string, ...any)   {}
func (*fatalLog) Noticef(string, ...any) {}
func (*fatalLog) Debugf(string, ...any)  {}
func (*fatalLog) Tracef(string, ...any)  {}
