// Package natsserver starts the NATS servers that run inside Berth's programs.
// They listen on no network. It is the only package that imports the server's
// own, and none of their types leave it.
package natsserver

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

// A Server is a running NATS server.
type Server struct {
	srv *server.Server
}

// StartJetStream starts a server that stores its streams in dir, and syncs every
// write before it acknowledges it. It admits every client.
func StartJetStream(dir string) (*Server, error) {
	return start(&server.Options{JetStream: true, StoreDir: dir, SyncAlways: true})
}

// StartRestricted starts a server for hostile clients, which admits only those
// that present one of tokens. It has no JetStream, no system account and no
// route to another server, and it carries no headers.
func StartRestricted(tokens *Tokens, maxSubscriptions int) (*Server, error) {
	return start(&server.Options{
		CustomClientAuthentication: authenticator{tokens},
		NoSystemAccount:            true,
		NoHeaderSupport:            true,
		MaxSubs:                    maxSubscriptions,
	})
}

func start(opts *server.Options) (*Server, error) {
	opts.DontListen, opts.NoSigs = true, true
	srv, err := server.NewServer(opts)
	if err != nil {
		return nil, fmt.Errorf("configure NATS: %w", err)
	}
	s, log := &Server{srv}, &fatalLog{}
	srv.SetLogger(log, false, false)
	srv.Start()
	if err := log.err(); err != nil {
		s.Close()
		return nil, fmt.Errorf("start NATS: %w", err)
	}
	return s, nil
}

// Close stops the server, and waits for it. It may be called twice.
func (s *Server) Close() {
	s.srv.Shutdown()
	s.srv.WaitForShutdown()
}

// Connect returns a new in-process connection, which the caller closes.
func (s *Server) Connect(opts ...nats.Option) (*nats.Conn, error) {
	// Without a handler, a subscription that a sandbox floods writes to standard error.
	quiet := nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})
	conn, err := nats.Connect("", append(opts, nats.InProcessServer(s.srv), quiet)...)
	if err != nil {
		return nil, fmt.Errorf("connect to embedded NATS: %w", err)
	}
	return conn, nil
}

// Serve connects client to the server until either side disconnects, and then
// closes it. What the client sends is read from input.
func (s *Server) Serve(client net.Conn, input io.Reader) {
	defer client.Close()
	inner, err := s.srv.InProcessConn()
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

// Tokens holds the permissions of each client token. The zero value admits no
// client. It is safe for concurrent use.
type Tokens struct {
	permissions sync.Map // from token to *server.Permissions
}

// Issue returns a new token that may publish and subscribe on only the given subjects.
func (t *Tokens) Issue(publish, subscribe []string) (token string) {
	token = rand.Text()
	t.permissions.Store(token, &server.Permissions{
		Publish:   &server.SubjectPermission{Allow: publish},
		Subscribe: &server.SubjectPermission{Allow: subscribe},
	})
	return token
}

// Revoke refuses a token from now on. A client that is connected stays so.
func (t *Tokens) Revoke(token string) { t.permissions.Delete(token) }

type authenticator struct{ tokens *Tokens }

// Check implements [server.Authentication].
func (a authenticator) Check(client server.ClientAuthentication) bool {
	permissions, ok := a.tokens.permissions.Load(client.GetOpts().Token)
	if ok {
		client.RegisterUser(&server.User{Permissions: permissions.(*server.Permissions)})
	}
	return ok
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
