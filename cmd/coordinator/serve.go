package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/berth/berth/cmd/coordinator/internal/certificate"
	"github.com/berth/berth/coordinator/server"
	"github.com/berth/berth/internal/size"
)

const (
	headerTimeout    = 10 * time.Second
	keepAliveTimeout = 2 * time.Minute
	maxHeader        = 64 * size.KiB

	// shutdownTimeout is for the requests that are still open after the drain.
	shutdownTimeout = 2 * time.Second
)

func serveCommand() *cli.Command {
	var f serveFlags
	return &cli.Command{
		Name:  "serve",
		Usage: "offer agents to many tenants, over HTTP",
		Description: "The flags that run has are the defaults and ceilings of every session. Keys are read from\n" +
			adminKeyVariable + ", " + secretKeyVariable + " and OPENAI_API_KEY. SIGTERM drains.",
		Flags:  f.list(),
		Before: readConfig,
		Action: f.run,
	}
}

func (f *serveFlags) run(c *cli.Context) (err error) {
	if c.Args().Present() {
		return usageError(c, errors.New("serve takes no arguments"), false)
	}
	log := f.log.logger()
	slog.SetDefault(log)
	config, err := f.serverConfig(c, log)
	if err != nil {
		return err
	}
	tlsConfig, err := f.tlsConfig(log)
	if err != nil {
		return err
	}

	s := &service{log: log}
	defer func() {
		if closeErr := s.close(); err == nil && closeErr != nil {
			err = exitError{exitFailed, closeErr}
		}
	}()
	if err := s.openStore(f.session.opts.DataDir, &config); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", f.listen)
	if err != nil {
		return fmt.Errorf("%w: choose another address with --listen", err)
	}
	defer listener.Close()
	if err := s.openNode(c.Context, f.node, f.session.opts); err != nil {
		return err
	}
	if config.Agent.Tools, err = s.connectMCP(c); err != nil {
		return err
	}
	srv, err := s.openServer(c.Context, config)
	if err != nil {
		return err
	}
	if key := srv.NewAdminKey(); key != "" {
		log.Warn("made an admin key, which is on standard output and won't be shown again")
		fmt.Printf("%s=%s\n", adminKeyVariable, key)
	}
	return f.serve(c.Context, srv, listener, tlsConfig, log)
}

// tlsConfig returns nil for plain HTTP.
func (f *serveFlags) tlsConfig(log *slog.Logger) (*tls.Config, error) {
	switch {
	case f.tlsCert == "" && f.tlsKey == "":
		return nil, nil
	case f.tlsCert == "" || f.tlsKey == "":
		return nil, errors.New("--tls-cert and --tls-key go together")
	}
	files, err := certificate.Load(f.tlsCert, f.tlsKey, log)
	if err != nil {
		return nil, fmt.Errorf("--tls-cert and --tls-key: %w", err)
	}
	return &tls.Config{GetCertificate: files.Get, MinVersion: tls.VersionTLS12}, nil
}

// serve answers requests until ctx ends, and then drains.
func (f *serveFlags) serve(ctx context.Context, srv *server.Server, listener net.Listener, tlsConfig *tls.Config, log *slog.Logger) error {
	web := &http.Server{
		Handler: srv, TLSConfig: tlsConfig,
		ReadHeaderTimeout: headerTimeout, IdleTimeout: keepAliveTimeout, MaxHeaderBytes: maxHeader,
		ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	defer web.Close()
	scheme, accept := "http", web.Serve
	if tlsConfig != nil {
		scheme, accept = "https", func(l net.Listener) error { return web.ServeTLS(l, "", "") }
	} else if !listener.Addr().(*net.TCPAddr).IP.IsLoopback() {
		log.Warn("keys cross the network unencrypted: give --tls-cert and --tls-key, or put a TLS proxy in front")
	}
	stopped := make(chan error, 1)
	go func() { stopped <- accept(listener) }()
	log.Info("listening", "url", scheme+"://"+listener.Addr().String())
	select {
	case err := <-stopped:
		return exitError{exitFailed, err}
	case <-ctx.Done():
	}

	log.Info("draining", "timeout", f.drainTimeout.String())
	draining, cancel := context.WithTimeout(context.WithoutCancel(ctx), f.drainTimeout)
	defer cancel()
	srv.Drain(draining)
	closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
	defer cancel()
	_ = web.Shutdown(closing) // Close cuts off what is left
	if err := <-stopped; !errors.Is(err, http.ErrServerClosed) {
		return exitError{exitFailed, err}
	}
	return nil
}
