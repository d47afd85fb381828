package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/size"
	"github.com/berth/berth/internal/snapshot"
	"github.com/berth/berth/sandbox/internal/egress"
	"github.com/berth/berth/sandbox/internal/haul"
	"github.com/berth/berth/sandbox/internal/quota"
	"github.com/berth/berth/sandbox/internal/state"
)

// HostOptions configure a [Host]. Only Dir is required.
type HostOptions struct {
	// Dir holds the node's identity and its sessions' files.
	Dir string

	// Runner and Progress are as in [NodeOptions].
	Runner   string
	Progress io.Writer

	// Log gets no secret. The default discards.
	Log *slog.Logger

	// Capacity is how many containers sessions may have at once. The default is 128.
	Capacity int

	// Pool is how many unused containers are kept warm, besides those. The
	// default is 2, and a negative number means none.
	Pool int

	// Container is what to pool, until a coordinator says what is usual.
	// GitWrite is ignored: a hosted workspace is the sandbox's own.
	Container Container

	// UpstreamProxy is as in [Network], for all of this node's sessions.
	UpstreamProxy string

	// minFree is the bytes to keep free on Dir's file system. The default is 1 GiB.
	minFree int64
}

// A Host is a node of a hosted service. It keeps the files of many tenants'
// sessions, gives them containers, and relays between those and the main bus.
// Coordinators reach it only over NATS.
//
// Sessions' containers outlive it by ten minutes, however it ends, and the next
// Host on the same folder adopts them.
type Host struct {
	log           *slog.Logger
	capacity      int
	upstreamProxy string
	dir           *state.Dir
	launcher      *launcher
	fleet         *fleet
	pool          *pool
	quota         *quota.Monitor
	hauler        haul.Hauler
	coordinators  *roster
	leaving       atomic.Bool // set by Drain

	leave []func() // undoes join, last first
	close func() error

	ctx   context.Context // ends when Close begins
	stop  context.CancelFunc
	loops sync.WaitGroup

	mu      sync.Mutex
	copies  map[string]*hostedCopy
	running int // containers that copies have, or are starting
}

// OpenHost locks the folder, adopts the containers that are running on it, and
// joins the service, for which it waits until NATS answers. No coordinator need
// be there yet, nor JetStream. The caller keeps conn open until the host is closed.
func OpenHost(ctx context.Context, conn *nats.Conn, opts HostOptions) (_ *Host, err error) {
	usual, err := opts.Container.resolve()
	switch {
	case err != nil:
		return nil, err
	case opts.Dir == "":
		return nil, errors.New("a node needs a folder: set --data-dir")
	case opts.Capacity < 0:
		return nil, errors.New("--capacity can't be negative")
	}
	_, err = egress.NewUpstream(opts.UpstreamProxy) // or every session would fail
	if err != nil {
		return nil, err
	}
	h := &Host{
		capacity: cmp.Or(opts.Capacity, 128), upstreamProxy: opts.UpstreamProxy,
		coordinators: newRoster(), copies: map[string]*hostedCopy{},
	}
	js, err := jetstream.New(conn)
	if err != nil {
		return nil, fmt.Errorf("use JetStream: %w", err)
	}
	h.hauler.Store = snapshot.Bind(js)
	if h.dir, err = state.Open(opts.Dir); err != nil {
		return nil, err
	}
	h.log = cmp.Or(opts.Log, slog.New(slog.DiscardHandler)).With("node", h.ID())
	if h.quota, err = quota.NewMonitor(h.dir.Path(), cmp.Or(opts.minFree, size.GiB), h.log); err != nil {
		return nil, errors.Join(err, h.dir.Close())
	}
	if h.launcher, err = newLauncher(ctx, conn, opts.Runner, opts.Progress); err != nil {
		return nil, errors.Join(err, h.dir.Close())
	}
	h.ctx, h.stop = context.WithCancel(h.launcher.ctx)
	h.fleet = newFleet(h.launcher, h.dir, h.log)
	h.pool = newPool(h.fleet, cmp.Or(opts.Pool, 2), usual.wire())

	h.close = sync.OnceValue(h.release)
	if err = h.restore(ctx); err == nil {
		err = h.keepJoining(ctx, conn)
	}
	if err != nil {
		return nil, errors.Join(err, h.Close())
	}
	h.pool.start(h.ctx)
	h.loops.Go(func() { h.quota.Run(h.ctx) })
	h.loops.Go(h.keepAudited)
	h.loops.Go(h.watchAbsences)
	h.loops.Go(h.keepSwept)
	return h, nil
}

// ID returns the node's name in the service, which stays with its folder. Its
// containers have it as the label berth.node.
func (h *Host) ID() string { return h.dir.Node() }

// Close leaves the service and removes the pool. Sessions' containers stay for
// the next start. It may be called twice.
func (h *Host) Close() error { return h.close() }

func (h *Host) release() error {
	h.stop()
	h.depart()
	h.loops.Wait()
	return errors.Join(h.pool.close(), h.launcher.close(), h.dir.Close())
}

// pause waits for d or for wake, which may be nil. It returns false if ctx ends.
func pause(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	select {
	case <-time.After(d):
	case <-wake:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// nudge ends the current or the next pause on wake.
func nudge(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
