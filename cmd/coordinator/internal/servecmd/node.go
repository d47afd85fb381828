package servecmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/urfave/cli/v2"

	"github.com/berth/berth/cmd/coordinator/internal/flags"
	"github.com/berth/berth/cmd/coordinator/internal/stdio"
	"github.com/berth/berth/coordinator/local"
	"github.com/berth/berth/sandbox/node"
)

// nodeFlags are the flags of node.
type nodeFlags struct {
	listen       string
	drainTimeout time.Duration

	log  logFlags
	nats natsFlags
	node capacityFlags
	opts local.Options
}

// Node returns the command "node".
func Node() *cli.Command {
	f := nodeFlags{drainTimeout: 5 * time.Minute}
	return &cli.Command{
		Name:  "node",
		Usage: "lend this Docker host to a cluster",
		Description: "NATS's user and password, or its token, are read from the URL, or from " +
			flags.NATSUserVariable + ",\n" +
			flags.NATSPasswordVariable + " and " + flags.NATSTokenVariable +
			". SIGTERM moves the sessions to other nodes.",
		Flags: slices.Concat([]cli.Flag{
			flags.Config(), flags.DataDir(&f.opts.DataDir), flags.Runner("", &f.opts.Runner),
			flags.Parsed(flags.GroupService, "listen", "serve /healthz and /readyz on `HOST:PORT`", "none", &f.listen,
				parseAddress),
			flags.Parsed(flags.GroupService, "drain-timeout", "before stopping, give sessions `TIME` to move; 0 keeps them here", "5m", &f.drainTimeout, flags.OrZero(flags.ParseDuration)),
			flags.UpstreamProxy(&f.opts.Network),
		}, f.log.list(), f.nats.list(), f.node.list(),
			flags.Container("The pool, until a coordinator says what its sessions use:", &f.opts.Container)),
		Before: flags.ReadConfig,
		Action: f.run,
	}
}

func (f *nodeFlags) run(c *cli.Context) (err error) {
	if c.Args().Present() {
		return flags.UsageError(c, errors.New("node takes no arguments"))
	} else if !c.IsSet("nats") {
		return flags.UsageError(c, errors.New("node needs --nats URL"))
	}
	s := newService(f.log)
	defer s.close(&err)
	if err := s.joinCluster(c, f.nats, f.opts.DataDir); err != nil {
		return err
	}
	var joined atomic.Pointer[nats.Conn]
	if f.listen != "" {
		ready := func() bool { conn := joined.Load(); return conn != nil && conn.IsConnected() && c.Err() == nil }
		if err := s.serveProbes(f.listen, ready); err != nil {
			return err
		}
	}
	conn, err := s.connect(c.Context, "node")
	if err != nil {
		return err
	}
	n, err := s.openNode(c.Context, conn, f.node, f.opts)
	if err != nil {
		return err
	}
	joined.Store(conn)
	s.log.Info("joined", "node", n.ID())
	select {
	case err := <-s.broken:
		return stdio.ExitError{Status: stdio.ExitFailed, Cause: err}
	case <-c.Done():
	}

	if f.drainTimeout == 0 { // The sessions stay here, for a quick restart.
		return nil
	}
	s.log.Info("draining", "timeout", f.drainTimeout.String())
	draining, cancel := context.WithTimeout(context.WithoutCancel(c.Context), f.drainTimeout)
	defer cancel()
	return drainNode(draining, n, s.log)
}

// serveProbes answers /healthz and /readyz until the service closes.
func (s *service) serveProbes(address string, ready func() bool) error {
	listener, err := listen(address)
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if !ready() {
			http.Error(w, "the node is starting, draining, or cut off from NATS", http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "ok\n")
	})
	web := newWebServer(mux, s.log)
	stopped := make(chan error, 1)
	go func() { stopped <- web.Serve(listener) }()
	s.closers = append(s.closers, func() error {
		_ = web.Close() // Serve has the error that matters
		if err := <-stopped; !errors.Is(err, http.ErrServerClosed) {
			return fmt.Errorf("serve the probes: %w", err)
		}
		return nil
	})
	s.log.Info("listening", "url", "http://"+listener.Addr().String())
	return nil
}

// openNode starts a node that runs sessions' containers on this machine's Docker.
func (s *service) openNode(
	ctx context.Context, conn *nats.Conn, f capacityFlags, opts local.Options,
) (*node.Node, error) {
	n, err := node.Open(ctx, conn, node.Options{
		Dir: s.nodeDir(), Runner: opts.Runner, Container: opts.Container, UpstreamProxy: opts.Network.UpstreamProxy,
		Capacity: f.capacity, Pool: cmp.Or(f.pool, -1),
		Log: s.log, Progress: slog.NewLogLogger(s.log.Handler(), slog.LevelInfo).Writer(),
	})
	if err == nil {
		s.closers = append(s.closers, n.Close)
	}
	return n, err
}

// openNode starts the server's own node, if it has one, and returns it if it is in a cluster.
func (f *serveFlags) openNode(c *cli.Context, s *service) (*node.Node, error) {
	if f.noNode {
		return nil, nil
	}
	conn, err := s.connect(c.Context, "node")
	if err != nil {
		return nil, err
	}
	n, err := s.openNode(c.Context, conn, f.node, f.session.Options)
	if err != nil || !c.IsSet("nats") {
		return nil, err
	}
	s.log.Info("joined", "node", n.ID())
	return n, nil
}

// drainNode has the coordinators move the node's sessions elsewhere, until ctx ends.
func drainNode(ctx context.Context, n *node.Node, log *slog.Logger) error {
	if err := n.Drain(ctx); err != nil {
		return stdio.ExitError{Status: stdio.ExitFailed, Cause: fmt.Errorf("--drain-timeout has passed: %w", err)}
	}
	log.Info("drained", "node", n.ID())
	return nil
}

// checkSandbox reports at start-up the settings that would otherwise make every session fail.
func checkSandbox(opts local.Options) error {
	egress, err := node.NewEgress(opts.Network)
	if err == nil {
		_, err = egress.Env(opts.Env)
	}
	return errors.Join(err, opts.Limits.Validate())
}
