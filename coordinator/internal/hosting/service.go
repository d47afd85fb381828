// Package hosting owns the sessions of a hosted service: their records, who runs
// each, their tasks and their sandboxes.
//
// All that matters of a session is in its record and its log, so any coordinator
// can answer for it. At most one owns it: that one appends to the log and talks
// to the sandbox, and the others forward to it what needs either. Ownership is
// taken by compare-and-set on the record, with a higher epoch each time, by which
// the log and the node refuse earlier owners.
package hosting

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/internal/embedding"
	"github.com/berth/berth/coordinator/internal/eventlog"
	"github.com/berth/berth/coordinator/internal/fair"
	"github.com/berth/berth/coordinator/internal/roster"
	"github.com/berth/berth/coordinator/internal/store"
	"github.com/berth/berth/coordinator/internal/tenancy"
	"github.com/berth/berth/internal/control"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/id"
	"github.com/berth/berth/internal/protocol"
	"github.com/berth/berth/internal/rpc"
	"github.com/berth/berth/internal/snapshot"
	"github.com/berth/berth/provider"
)

var errDraining = fault.Unavailable.Errorf("this coordinator is shutting down").After(time.Second)

// Config describes a [Service]. It has no defaults: see package server.
type Config struct {
	Conn    *nats.Conn
	Store   *store.Store
	Tenants *tenancy.Registry
	Log     *slog.Logger
	Metrics prometheus.Registerer

	// Alone says that no other coordinator uses the store.
	Alone bool

	// Lease and NodeTimeout are how long a coordinator and a node may be silent.
	Lease, NodeTimeout time.Duration

	// Provider returns a model, on the tenant's own account if it has one.
	Provider      func(tenant tenancy.Tenant, model string) (provider.Provider, error)
	SubagentModel string
	Agent         coordinator.Options
	Plugins       []string

	Embeddings Embeddings

	// Sandbox is the usual spec, with the operator's secrets.
	Sandbox  control.Spec
	Settings protocol.Settings

	MaxTasks    int
	MaxUpload   int64
	MaxLog      int64
	IdleTimeout time.Duration
	Retention   time.Duration // zero for no end
}

// A Service is one coordinator. It is safe for concurrent use.
type Service struct {
	config    Config
	id        string
	records   *store.Table[record]
	events    *eventlog.Stream
	snapshots *snapshot.Store
	vectors   *embedding.Stream // nil unless the service embeds
	roster    *roster.Roster
	metrics   *metrics
	purgers   []func(context.Context, Ref) error

	tasks *fair.Queue // places to run a task
	room  *fair.Queue // the one place at the head of the line for a container

	life       context.Context // ends when every session is let go
	end        context.CancelFunc
	accepting  context.Context // ends when draining begins
	drain      context.CancelFunc
	background sync.WaitGroup
	closers    []func()

	mu       sync.Mutex
	sessions map[Ref]*session    // those that are owned, or being claimed
	chores   map[string]struct{} // what the reconciler has under way
	quotas   map[string]*sync.Mutex
	starved  map[string]time.Time // when a tenant last found no room for a container
	littered map[string]time.Time // when to collect a tenant's chunks next
}

// Open returns a service that does nothing until [Service.Start].
func Open(ctx context.Context, config Config) (*Service, error) {
	s := &Service{
		config: config, id: id.New(), tasks: fair.NewQueue(config.MaxTasks), room: fair.NewQueue(1),
		sessions: map[Ref]*session{}, chores: map[string]struct{}{}, quotas: map[string]*sync.Mutex{},
		starved: map[string]time.Time{}, littered: map[string]time.Time{},
	}
	var err error
	if s.records, err = store.OpenTable[record](ctx, config.Store, "SESSIONS", store.TableOptions{Mirror: true}); err != nil {
		return nil, err
	}
	if s.events, err = eventlog.OpenStream(ctx, config.Store.JetStream(), config.Store.Replicas()); err != nil {
		return nil, err
	}
	if s.snapshots, err = snapshot.Open(ctx, config.Store.JetStream(), config.Store.Replicas()); err != nil {
		return nil, err
	}
	if err = s.openEmbeddings(ctx); err != nil {
		return nil, err
	}
	if s.roster, err = roster.Open(config.Conn, s.id, config.Log); err != nil {
		return nil, err
	}
	s.closers = append(s.closers, s.roster.Close)
	s.life, s.end = context.WithCancel(context.WithoutCancel(ctx))
	s.accepting, s.drain = context.WithCancel(s.life)
	s.metrics = newMetrics(s)
	return s, nil
}

// OnPurge adds something to purge with a session, or with a tenant, for which the
// Session is "". It must be called before [Service.Start].
func (s *Service) OnPurge(purge func(context.Context, Ref) error) {
	s.purgers = append(s.purgers, purge)
}

// Start joins the service, and resumes what dead coordinators have left.
func (s *Service) Start() error {
	evict := func(ctx context.Context, nodes map[string]bool) (bool, error) { return s.evictOwn(ctx, nodes), nil }
	server, err := rpc.Serve(s.config.Conn, control.CoordinatorAddress(s.id),
		append(s.forwarded(), control.Audit.Handle(s.audit), evictIdle.Handle(evict))...)
	if err != nil {
		return err
	}
	s.closers = append(s.closers, server.Close)
	leave, err := control.Announce(s.config.Conn, func() control.Member { return control.Member{ID: s.id} })
	if err != nil {
		return err
	}
	s.closers = append(s.closers, leave, s.records.Watch(s.recordChanged))
	s.background.Go(s.reconcile)
	return nil
}

// Ready returns why the service can't take work, or nil.
func (s *Service) Ready() error {
	switch {
	case s.draining():
		return errDraining
	case !s.config.Conn.IsConnected():
		return fault.Unavailable.Errorf("NATS is not connected")
	case len(s.roster.Nodes()) == 0:
		return errNoNode
	}
	return nil
}

func (s *Service) draining() bool { return s.accepting.Err() != nil }

// Drain refuses new work, and waits until the work under way has ended or ctx
// has. What is left then stays as it is, for the next owner.
func (s *Service) Drain(ctx context.Context) {
	s.drain()
	for _, h := range s.owned() {
		select {
		case <-h.gone:
		case <-ctx.Done():
		}
	}
	s.letAllGo()
}

// Close lets go of every session, and leaves the service. It may be called twice.
func (s *Service) Close() {
	s.letAllGo()
	s.mu.Lock()
	closers := s.closers
	s.closers = nil
	s.mu.Unlock()
	for _, closer := range slices.Backward(closers) {
		closer()
	}
}

func (s *Service) letAllGo() {
	s.mu.Lock() // so that nothing is claimed from here on
	s.end()
	s.mu.Unlock()
	for _, h := range s.owned() {
		h.letGo()
	}
	s.background.Wait()
}

func (s *Service) owned() []*session {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.sessions))
}

// warn logs the failure of something that is tried again, unless shutdown caused it.
func (s *Service) warn(what string, ref Ref, err error) {
	if err != nil && !errors.Is(err, context.Canceled) {
		s.config.Log.Warn(what, "session", ref.Session, "error", err)
	}
}

// sleep waits for d, unless ctx ends first.
func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
