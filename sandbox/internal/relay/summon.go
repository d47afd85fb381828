package relay

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/berth/berth/internal/snapwire"
	"github.com/berth/berth/internal/unixsock"
)

const (
	orderInterval = 200 * time.Millisecond // an order is lost while the runner is reconnecting
	tokenTimeout  = 5 * time.Second
)

var errClosed = errors.New("the container has ended")

// Summon orders the runner to start op, whether or not the relay is bound, and
// returns the connection to the process that does it. That is not throttled.
// Closing it ends the process. Calls, and their connections, must not overlap.
func (r *Relay) Summon(ctx context.Context, op snapwire.Op) (net.Conn, error) {
	listener, err := r.listen(snapwire.SocketPath)
	if err != nil {
		return nil, fmt.Errorf("open the socket for snapshots: %w", err)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	var ordering sync.WaitGroup
	defer ordering.Wait()
	defer cancel(nil)
	defer context.AfterFunc(r.ctx, func() { cancel(errClosed) })()

	order := snapwire.Order{Token: rand.Text(), Op: op}
	ordering.Go(func() {
		defer listener.Close()
		for ticks := time.Tick(orderInterval); ctx.Err() == nil; {
			r.order(order)
			select {
			case <-ticks:
			case <-ctx.Done():
			}
		}
	})
	for ctx.Err() == nil {
		if conn, err := unixsock.Accept(listener); err == nil {
			if presents(ctx, conn, order.Token) {
				return summoned{conn, r}, nil
			}
			conn.Close()
		}
		_ = r.limiter.WaitN(ctx, connectionCost) // fails only as ctx ends
	}
	return nil, context.Cause(ctx)
}

func (r *Relay) order(order snapwire.Order) {
	if data, err := json.Marshal(order); err == nil {
		_ = r.gate.Publish(snapwire.Subject(string(r.cfg.ID)), data) // fails only once the relay is closed
	}
}

// presents reports whether conn begins with token.
func presents(ctx context.Context, conn net.Conn, token string) bool {
	ctx, cancel := context.WithTimeout(ctx, tokenTimeout)
	defer cancel()
	keep := context.AfterFunc(ctx, func() { conn.Close() })
	got := make([]byte, len(token))
	_, err := io.ReadFull(conn, got)
	return keep() && err == nil && subtle.ConstantTimeCompare(got, []byte(token)) == 1
}

type summoned struct {
	net.Conn
	relay *Relay
}

// Close hangs up, and has the runner kill a process that doesn't notice.
func (s summoned) Close() error {
	err := s.Conn.Close()
	if err == nil { // or else it was closed before, and the next order may be out
		s.relay.order(snapwire.Order{})
	}
	return err
}
