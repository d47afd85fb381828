// Package uplink connects a coordinator or a node to its cluster's NATS servers,
// and keeps it connected. Neither its errors nor its log hold a credential.
package uplink

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/time/rate"
)

const (
	// A silent server is left after at most (maxPings + 1) × pingInterval.
	pingInterval = time.Second
	maxPings     = 3

	dialTimeout  = 2 * time.Second
	flushTimeout = 3 * time.Second
	retryWait    = 250 * time.Millisecond

	// reminderInterval is the time between the log's lines about one wait.
	reminderInterval = 10 * time.Second
)

// Config says where NATS is, and how to be let in.
type Config struct {
	// URLs are the only servers that are used. One without credentials has
	// those of the first that has some, or else those below.
	URLs []string

	User, Password, Token string

	// These name files, which are read again for each connection.
	Creds, NKey, CA, Cert, Key string
}

// A Dialer makes connections that reconnect for ever.
type Dialer struct {
	urls    []string
	hosts   string // for people to read
	options []nats.Option
	log     *slog.Logger
	broken  chan error
}

// New checks config and its files. It connects to nothing.
func New(config Config, log *slog.Logger) (*Dialer, error) {
	urls, hosts, err := parseURLs(config.URLs)
	if err != nil {
		return nil, err
	}
	options, err := config.options()
	if err != nil {
		return nil, err
	}
	return &Dialer{urls: urls, hosts: strings.Join(hosts, ","), options: options, log: log, broken: make(chan error, 1)}, nil
}

// Broken yields an error if a server ends a connection in a way that forbids
// reconnecting, which only a new process recovers from.
func (d *Dialer) Broken() <-chan error { return d.broken }

// Dial waits until a server answers and its JetStream is ready, or ctx ends.
// What waiting can't cure, such as a wrong password, fails at once. The server's
// monitoring shows the connection as name.
func (d *Dialer) Dial(ctx context.Context, name string) (*nats.Conn, error) {
	log := d.log.With("connection", name)
	reminder := rate.Sometimes{Interval: reminderInterval}
	waiting := func(err error) {
		reminder.Do(func() { log.Warn("waiting for NATS", "servers", d.hosts, "error", err) })
	}
	outcome := make(chan error, 1) // only the first counts
	conn, err := nats.Connect(strings.Join(d.urls, ","), slices.Concat(d.options, persistence(), d.reports(log), []nats.Option{
		nats.Name(name),
		nats.ConnectHandler(func(*nats.Conn) { offer(outcome, nil) }),
		nats.ReconnectErrHandler(func(_ *nats.Conn, err error) {
			if refusal := asRefusal(err); refusal == nil || !offer(outcome, refusal) {
				waiting(err)
			}
		}),
	})...)
	if err != nil {
		return nil, fmt.Errorf("connect to NATS at %s: %w", d.hosts, err)
	}
	select {
	case err = <-outcome:
		offer(outcome, nil) // from now on, a refusal is one more reason to wait
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err == nil {
		err = awaitFit(ctx, conn, waiting)
	}
	if err != nil {
		conn.Close()
		return nil, fmt.Errorf("NATS at %s: %w", d.hosts, err)
	}
	log.Info("connected to NATS", "server", conn.ConnectedAddr(), "version", conn.ConnectedServerVersion())
	return conn, nil
}

// persistence makes a connection leave a silent server soon, and never give up.
func persistence() []nats.Option {
	return []nats.Option{
		nats.RetryOnFailedConnect(true), nats.MaxReconnects(-1), nats.IgnoreAuthErrorAbort(), nats.IgnoreDiscoveredServers(),
		nats.ReconnectWait(retryWait), nats.ReconnectJitter(retryWait, retryWait),
		nats.PingInterval(pingInterval), nats.MaxPingsOutstanding(maxPings),
		nats.Timeout(dialTimeout), nats.FlusherTimeout(flushTimeout), nats.ReconnectOnFlusherError(),
	}
}

// reports tell what becomes of a connection, until its owner closes it.
func (d *Dialer) reports(log *slog.Logger) []nats.Option {
	return []nats.Option{
		nats.NoCallbacksAfterClientClose(),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) { log.Warn("lost the connection to NATS", "error", err) }),
		nats.ReconnectHandler(func(conn *nats.Conn) { log.Info("reconnected to NATS", "server", conn.ConnectedAddr()) }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { log.Warn("NATS reports an error", "error", err) }),
		nats.ClosedHandler(func(conn *nats.Conn) {
			offer(d.broken, errors.Join(errors.New("NATS closed the connection for good"), conn.LastError()))
		}),
	}
}

// asRefusal explains an error that another try would only repeat. For any other, it returns nil.
func asRefusal(err error) error {
	cause, isNetwork := errors.AsType[*net.OpError](err)
	switch {
	case isNetwork && cause.Timeout():
		return nil
	case errors.Is(err, nats.ErrAuthorization), errors.Is(err, nats.ErrAuthExpired), errors.Is(err, nats.ErrAuthRevoked),
		errors.Is(err, nats.ErrAccountAuthExpired), errors.Is(err, nats.ErrNkeysNotSupported):
		return fmt.Errorf("the credentials are missing or wrong: %w", err)
	case errors.Is(err, nats.ErrTLS), errors.Is(err, nats.ErrSecureConnWanted), isNetwork && cause.Op == "remote error":
		return fmt.Errorf("TLS failed, so check --nats-ca, --nats-cert and --nats-key: %w", err)
	}
	return nil
}

// offer sends err if there is room, and reports whether there was.
func offer(to chan<- error, err error) bool {
	select {
	case to <- err:
		return true
	default:
		return false
	}
}
