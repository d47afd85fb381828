// Package allow owns the decision of where a sandbox may connect: the
// operator's allow-list, and the rules for addresses that aren't public.
//
// Checking and dialling are one step, so the address that was checked is the
// address that is reached.
package allow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"time"
)

const (
	// attemptTimeout bounds a look-up, and the wait for each address.
	attemptTimeout = 10 * time.Second
	// maxAttempts bounds the addresses tried for one connection.
	maxAttempts = 16
)

// Resolver finds the addresses of a name, as [net.Resolver] does.
type Resolver interface {
	LookupNetIP(ctx context.Context, network, host string) ([]netip.Addr, error)
}

// Dialer opens connections, as [net.Dialer] does. It is never given a name.
type Dialer interface {
	DialContext(ctx context.Context, network, address string) (net.Conn, error)
}

// List dials what its rules allow and refuses everything else. It is safe for
// concurrent use.
type List struct {
	rules    []rule
	folders  map[Target]string
	resolver Resolver
	dialer   Dialer
}

// New returns the list for the given values of --allow-host. A nil resolver or
// dialer is the system's. A rule is one of:
//
//	example.com            that host or IP address, on ports 80 and 443
//	example.com:8443       that host or IP address, on that port
//	*.example.com[:port]   every name below example.com, but not example.com
//	https://example.com/x  the URL's host, and its port if it has one
//	@pypi, pypi            a named set of hosts
//
// A rule for localhost also counts as rules for 127.0.0.1 and ::1.
func New(rules []string, r Resolver, d Dialer) (*List, error) {
	if r == nil {
		r = net.DefaultResolver
	}
	if d == nil {
		d = &net.Dialer{}
	}
	l := &List{resolver: r, dialer: d}
	for _, text := range rules {
		parsed, err := parseRule(text)
		if err != nil {
			return nil, fmt.Errorf("--allow-host %q: %w", withoutCredentials(text), err)
		}
		l.rules = append(l.rules, parsed...)
	}
	l.folders = foldersOf(l.rules)
	return l, nil
}

// Folders returns the targets on which the rules allow only downloads from one
// folder, each with that folder's path. The list dials them like any other, so
// the caller must check every request that it sends to them.
func (l *List) Folders() map[Target]string { return maps.Clone(l.folders) }

// Dial connects to t over TCP, or returns a [*Refusal].
//
// A name is looked up once, and only if a rule allows it, since a look-up can
// itself carry data out. Its addresses are tried in order. One that isn't
// public is passed over unless a rule has that very address and port.
func (l *List) Dial(ctx context.Context, t Target) (net.Conn, error) {
	t, err := ParseTarget(t.String(), 0) // the caller may have built t by hand
	if err != nil {
		return nil, err
	}
	addrs, err := l.check(ctx, t)
	if err != nil {
		return nil, err
	}
	var first error
	for _, addr := range addrs[:min(len(addrs), maxAttempts)] {
		conn, err := l.attempt(ctx, netip.AddrPortFrom(addr, t.Port))
		if err == nil {
			return conn, nil
		}
		first = cmp.Or(ctx.Err(), first, err)
		if ctx.Err() != nil {
			break
		}
	}
	return nil, fmt.Errorf("connect to %s: %w", t, first)
}

func (l *List) attempt(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	return l.dialer.DialContext(ctx, "tcp", to.String())
}

// check returns the addresses, at least one, that may be dialled for t.
func (l *List) check(ctx context.Context, t Target) ([]netip.Addr, error) {
	literal, err := netip.ParseAddr(t.Host)
	isLiteral := err == nil
	switch allowed := matchesAny(l.rules, t) || l.folders[t] != ""; {
	case !allowed && isLiteral && restriction(literal) != "":
		return nil, &Refusal{Target: t, addr: literal}
	case !allowed:
		return nil, &Refusal{Target: t}
	case isLiteral:
		return []netip.Addr{literal}, nil
	}
	found, err := l.resolve(ctx, t.Host)
	if err != nil {
		return nil, fmt.Errorf("resolve %s: %w", t.Host, err)
	}
	var checked []netip.Addr
	for _, addr := range found {
		if restriction(addr) == "" || matchesAny(l.rules, Target{Host: addr.String(), Port: t.Port}) {
			checked = append(checked, addr)
		}
	}
	if len(checked) == 0 {
		return nil, &Refusal{Target: t, addr: found[0]}
	}
	return checked, nil
}

// resolve returns the canonical addresses, at least one, of a name.
func (l *List) resolve(ctx context.Context, name string) ([]netip.Addr, error) {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	found, err := l.resolver.LookupNetIP(ctx, "ip", name)
	if err != nil {
		return nil, err
	}
	if len(found) == 0 {
		return nil, errors.New("it has no addresses")
	}
	addrs := make([]netip.Addr, len(found))
	for i, addr := range found {
		addrs[i] = canonicalAddr(addr)
	}
	return addrs, nil
}
