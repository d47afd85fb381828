// Package embedded runs a main bus inside this process: a NATS server with
// JetStream that listens on no network.
package embedded

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"

	"github.com/gofrs/flock"
	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/natsserver"
	"github.com/berth/berth/internal/unixsock"
)

// ErrInUse is returned for a store that is already open, in any process.
var ErrInUse = errors.New("the store is in use")

const (
	lockFile   = "lock"
	socketFile = "store.sock"
)

// A Store is a NATS server with JetStream, which syncs every write before it
// acknowledges it. JetStream doesn't lock its folder, and two servers on one
// would lose writes, so the Store does.
type Store struct {
	lock    io.Closer
	srv     *natsserver.Server
	socket  net.Listener
	clients sync.WaitGroup
}

// LockStore keeps others from opening the store in dir, without serving it.
func LockStore(dir string) (io.Closer, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(dir, lockFile))
	switch locked, err := lock.TryLock(); {
	case err != nil:
		return nil, fmt.Errorf("lock %s: %w", dir, err)
	case !locked:
		return nil, ErrInUse
	}
	return lock, nil
}

// OpenStore serves the store in dir, and makes it if there is none.
func OpenStore(dir string) (*Store, error) {
	lock, err := LockStore(dir)
	if err != nil {
		return nil, err
	}
	s := &Store{lock: lock}
	if s.srv, err = natsserver.StartJetStream(dir); err != nil {
		return nil, errors.Join(err, s.lock.Close())
	}
	if s.socket, err = unixsock.Listen(filepath.Join(dir, socketFile)); err != nil {
		s.srv.Close()
		return nil, errors.Join(err, s.lock.Close())
	}
	s.clients.Go(s.accept)
	return s, nil
}

// StoreServed reports whether the store in dir is open. Unlike trying its
// lock, asking can't make someone else's OpenStore fail.
func StoreServed(dir string) bool {
	conn, err := unixsock.Dialer(filepath.Join(dir, socketFile)).Dial("", "")
	if err == nil {
		conn.Close()
	}
	return err == nil
}

// DialStore connects to the store that another process has open in dir.
func DialStore(dir string) (*nats.Conn, error) {
	dialer := unixsock.Dialer(filepath.Join(dir, socketFile))
	return nats.Connect("", nats.SetCustomDialer(dialer), nats.SkipHostLookup(), nats.NoReconnect())
}

func (s *Store) accept() {
	for {
		client, err := unixsock.Accept(s.socket)
		if err != nil {
			return
		}
		s.clients.Go(func() { s.srv.Serve(client, client) })
	}
}

// Connect returns a new connection, which the caller closes.
func (s *Store) Connect() (*nats.Conn, error) { return s.srv.Connect() }

// Close stops the server and releases the folder. It may be called twice.
func (s *Store) Close() error {
	s.socket.Close()
	s.srv.Close()
	s.clients.Wait()
	return s.lock.Close()
}
