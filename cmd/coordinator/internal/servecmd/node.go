package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/urfave/cli/v2"

	"github.com/berth/berth/coordinator/local"
)

// nodeCommandFlags are the flags of node.
type nodeCommandFlags struct {
	listen       string
	drainTimeout time.Duration

	log  logFlags
	nats natsFlags
	node nodeFlags
	opts local.Options
}

func nodeCommand() *cli.Command {
	f := nodeCommandFlags{drainTimeout: 5 * time.Minute}
	return &cli.Command{
		Name:  "node",
		Usage: "lend this Docker host to a cluster",
		Description: "NATS's user and password, or its token, are read from the URL, or from " + natsUserVariable + ",\n" +
			natsPasswordVariable + " and " + natsTokenVariable + ". SIGTERM moves the sessions to other nodes.",
		Flags: slices.Concat([]cli.Flag{
			configFlag(), dataDirFlag(&f.opts.DataDir), runnerFlag("", &f.opts.Runner),
			parsedFlag(groupService, "listen", "serve /healthz and /readyz on `HOST:PORT`", "none", &f.listen, parseAddress),
			parsedFlag(groupService, "drain-timeout", "before stopping, give sessions `TIME` to move; 0 keeps them here", "5m", &f.drainTimeout, orZero(parseDuration)),
			upstreamProxyFlag(&f.opts.Network),
		}, f.log.list(), f.nats.list(), f.node.list(), containerFlags("The pool, until a coordinator says what its sessions use:", &f.opts.Container)),
		Before: readConfig,
		Action: f.run,
	}
}

func (f *nodeCommandFlags) run(c *cli.Context) (err error) {
	if c.Args().Present() {
		return usageError(c, errors.New("node takes no arguments"), false)
	} else if !c.IsSet("nats") {
		return usageError(c, errors.New("node needs --nats URL"), false)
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
	host, err := s.openNode(c.Context, conn, f.node, f.opts)
	if err != nil {
		return err
	}
	joined.Store(conn)
	s.log.Info("joined", "node", host.ID())
	select {
	case err := <-s.broken:
		return exitError{exitFailed, err}
	case <-c.Done():
	}

	if f.drainTimeout == 0 { // a quick restart
		return nil
	}
	s.log.Info("draining", "timeout", f.drainTimeout.String())
	draining, cancel := context.WithTimeout(context.WithoutCancel(c.Context), f.drainTimeout)
	defer cancel()
	return drainNode(draining, host, s.log)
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
