// Package egress owns a session's way out: an HTTP and CONNECT proxy that
// dials only through an allow list, counts what passes, and puts secrets into
// requests so that the sandbox never holds them. Its clients are hostile.
package egress

import (
	"bytes"
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/berth/berth/bus"
	"github.com/berth/berth/internal/allow"
	"github.com/berth/berth/internal/unixsock"
)

const (
	maxOpen        = 128         // connections out; one more is refused
	maxClients     = 2 * maxOpen // connections in; one more waits to be accepted
	maxHeaderBytes = 64 << 10

	handshakeTimeout = 15 * time.Second // for a request's header, or for TLS
	dialTimeout      = 30 * time.Second
	idleTimeout      = time.Minute // between a client's requests
)

// quiet takes net/http's messages, which quote what clients and servers send.
var quiet = log.New(io.Discard, "", 0)

// Config says what a session may reach.
type Config struct {
	Allow   *allow.List
	Secrets []Secret

	// Upstream, unless nil, chooses another proxy to connect through.
	Upstream Upstream

	// RootCAs verifies the servers to which the proxy itself speaks TLS.
	// Nil stands for the system's.
	RootCAs *x509.CertPool

	// The limits are for the session's whole life. Zero is no limit.
	MaxConnections int // those that are denied don't count
	MaxBytes       int64

	// Ledger and Authority, unless nil, carry over from one proxy to the next
	// when a session's rules change.
	Ledger    *Ledger
	Authority *Authority
}

// A Proxy serves one session. Its methods are safe for concurrent use.
type Proxy struct {
	allow    *allow.List
	upstream Upstream
	roots    *x509.CertPool
	sites    map[allow.Target]*site
	ca       []byte
	ledger   *Ledger
}

// New checks cfg and, if it needs an authority and has none, makes one.
func New(cfg Config) (*Proxy, error) {
	if cfg.Allow == nil {
		return nil, errors.New("the egress proxy needs an allow list")
	}
	if cfg.MaxConnections < 0 || cfg.MaxBytes < 0 {
		return nil, errors.New("an egress limit can't be negative")
	}
	sites, err := newSites(cfg.Secrets)
	if err != nil {
		return nil, err
	}
	for target, folder := range cfg.Allow.Folders() {
		sites[target] = &site{folder: folder}
	}
	p := &Proxy{allow: cfg.Allow, upstream: cfg.Upstream, roots: cfg.RootCAs, sites: sites, ledger: cmp.Or(cfg.Ledger, &Ledger{})}
	if len(sites) > 0 {
		if p.ca, err = certify(sites, cfg.Authority); err != nil {
			return nil, err
		}
	}
	p.ledger.limit(cfg.MaxConnections, cfg.MaxBytes)
	return p, nil
}

// CA returns, as PEM, the certificate that the sandbox must trust. It is nil
// unless a host has a secret, or is allowed only for one folder.
func (p *Proxy) CA() []byte { return bytes.Clone(p.ca) }

// Drain returns what happened since it was last called, with an entry for each
// connection, open ones included. Beyond 32 entries it coalesces them by host
// and verdict, and beyond 64 into one "*" for each verdict. A connection is
// recorded before its client can see the answer.
func (p *Proxy) Drain() []bus.Egress { return p.ledger.Drain() }

// Pending reports whether Drain has anything to return.
func (p *Proxy) Pending() bool { return p.ledger.pending() }

// Serve answers clients on l until ctx ends or l is closed. Then it closes l
// and every connection, and waits. It may be called again; the limits carry over.
func (p *Proxy) Serve(ctx context.Context, l net.Listener) {
	var clients sync.WaitGroup
	defer clients.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer closeWith(ctx, l)()

	slots := make(chan struct{}, maxClients)
	for {
		select {
		case slots <- struct{}{}:
		case <-ctx.Done():
			return
		}
		conn, err := unixsock.Accept(l)
		if err != nil {
			return
		}
		clients.Go(func() {
			defer func() { <-slots }()
			defer closeWith(ctx, conn)()
			serveHTTP(conn, func(w http.ResponseWriter, r *http.Request) { p.answer(ctx, w, r) })
		})
	}
}

// answer handles a request that is addressed to the proxy.
func (p *Proxy) answer(ctx context.Context, w http.ResponseWriter, r *http.Request) {
	connect := r.Method == http.MethodConnect
	if !connect && r.URL.Scheme != "http" && r.URL.Scheme != "https" {
		p.refuse(w, invalidHost, denied("this is a proxy: it takes CONNECT, or a whole http:// or https:// URL"))
		return
	}
	secure := connect || r.URL.Scheme == "https"
	target, err := allow.ParseTarget(r.URL.Host, defaultPort(secure))
	if err != nil {
		p.refuse(w, invalidHost, denied("%v", err))
		return
	}
	if connect {
		p.tunnel(ctx, w, target)
		return
	}
	p.forward(ctx, w, r, &route{target: target, secure: secure})
}

func defaultPort(secure bool) uint16 {
	if secure {
		return 443
	}
	return 80
}
