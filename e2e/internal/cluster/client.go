package cluster

import (
	"context"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/berth/berth/coordinator/client"
)

// Client returns a client of one coordinator.
func (p *Process) Client(key string, opts ...client.Option) *client.Client {
	c, err := client.New(p.URL, key, opts...)
	if err != nil {
		panic(err) // p is no coordinator, or key is no key
	}
	return c
}

// Client returns a client that sends each attempt to the next coordinator that is running.
func (c *Cluster) Client(key string, opts ...client.Option) *client.Client {
	balanced := client.WithHTTPClient(&http.Client{Transport: c.Balancer(http.DefaultTransport)})
	return c.Coordinators[0].Client(key, append([]client.Option{balanced}, opts...)...)
}

// Tenant creates a tenant, and returns a client of it, as [Cluster.Client] does, and its key.
func (c *Cluster) Tenant(ctx context.Context, spec client.NewTenant) (_ *client.Client, key string, err error) {
	tenant, err := c.Client(c.AdminKey).CreateTenant(ctx, spec)
	if err != nil {
		return nil, "", err
	}
	return c.Client(tenant.Key), tenant.Key, nil
}

// Balancer returns a transport that takes the running coordinators in turn. It
// can't tell one that is paused or cut off.
func (c *Cluster) Balancer(next http.RoundTripper) http.RoundTripper {
	return &balancer{cluster: c, next: next}
}

type balancer struct {
	cluster *Cluster
	next    http.RoundTripper
	turn    atomic.Int64
}

func (b *balancer) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	all, turn := b.cluster.Coordinators, int(b.turn.Add(1))
	for i := range all {
		if p := all[(turn+i)%len(all)]; p.Running() {
			req.URL.Host = strings.TrimPrefix(p.URL, "http://")
			req.Host = req.URL.Host
			break
		}
	}
	return b.next.RoundTrip(req)
}

// AwaitReady waits until every running coordinator can take work.
func (c *Cluster) AwaitReady(ctx context.Context) error {
	for _, p := range c.Coordinators {
		probe := p.Client("")
		err := Await(ctx, p.Name+" is ready", func() (bool, error) { return !p.Running() || probe.Ready(ctx) == nil, nil })
		if err != nil {
			return err
		}
	}
	return nil
}
