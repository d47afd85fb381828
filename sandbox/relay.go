package sandbox

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"

	"github.com/nats-io/nats.go"
	"golang.org/x/time/rate"

	"github.com/berth/berth/bus"
	"github.com/berth/berth/bus/embedded"
	"github.com/berth/berth/internal/size"
	"github.com/berth/berth/internal/unixsock"
)

// What one sandbox may send: bytes a second, and bytes at once.
const (
	socketRate  = 16 * size.MiB
	socketBurst = 8 * size.MiB
)

// A relay joins one sandbox's socket to the main bus. Only a message's bytes
// cross: never its subject, its headers or its reply subject. It also keeps the
// sandbox's proxy served.
type relay struct {
	stop     context.CancelFunc
	listener net.Listener
	gate     *nats.Conn
	down     *nats.Subscription
	serving  sync.WaitGroup
}

func openRelay(id bus.SandboxID, spec Spec, gate *embedded.Gate, main *nats.Conn) (_ *relay, err error) {
	ctx, stop := context.WithCancel(context.Background())
	r := &relay{stop: stop}
	defer func() {
		if err != nil {
			r.close()
			err = fmt.Errorf("open the sandbox's socket: %w", err)
		}
	}()

	if r.gate, err = gate.Connect(id); err != nil {
		return nil, err
	}
	if _, err = r.gate.Subscribe(id.Up(), forward(main, id.Up())); err != nil {
		return nil, err
	}
	if r.down, err = main.Subscribe(id.Down(), forward(r.gate, id.Down())); err != nil {
		return nil, err
	}
	socket := runFile(spec.Dir, bus.SocketPath)
	if r.listener, err = unixsock.Listen(socket); err != nil {
		return nil, err
	}
	// The sandbox may run as another user; the folders above keep the host's out.
	if err = errors.Join(os.Chmod(socket, 0o666), r.gate.Flush(), main.Flush()); err != nil {
		return nil, err
	}
	serveEgress, err := spec.Egress.open(spec.Dir)
	if err != nil {
		return nil, err
	}
	r.serving.Go(func() { serveEgress(ctx) })
	r.serving.Go(func() { r.accept(ctx, id, gate) })
	return r, nil
}

// forward republishes messages. Like any core NATS message, one may be lost.
func forward(to *nats.Conn, subject string) nats.MsgHandler {
	return func(m *nats.Msg) { _ = to.Publish(subject, m.Data) }
}

// accept serves one connection at a time, and hangs up on any other. The runner
// holds the place from before the first command starts.
func (r *relay) accept(ctx context.Context, id bus.SandboxID, gate *embedded.Gate) {
	limiter := rate.NewLimiter(socketRate, socketBurst)
	place := make(chan struct{}, 1)
	for {
		conn, err := r.listener.Accept()
		if err != nil {
			return
		}
		select {
		case place <- struct{}{}:
			r.serving.Go(func() {
				defer func() { <-place }()
				defer context.AfterFunc(ctx, func() { conn.Close() })()
				gate.Serve(id, &throttled{Conn: conn, ctx: ctx, limiter: limiter})
			})
		default:
			conn.Close()
			// A refusal costs too, so that a loop of them can't keep the node busy.
			_ = limiter.WaitN(ctx, 64*size.KiB)
		}
	}
}

func (r *relay) close() {
	r.stop()
	if r.listener != nil {
		r.listener.Close()
	}
	r.serving.Wait()
	if r.down != nil {
		_ = r.down.Unsubscribe() // fails only if the main bus has closed
	}
	if r.gate != nil {
		r.gate.Close()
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
