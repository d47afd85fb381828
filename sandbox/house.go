package sandbox

import (
	"cmp"
	"context"
	"time"

	"github.com/berth/berth/internal/control"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/sandbox/internal/disk"
	"github.com/berth/berth/sandbox/internal/quota"
)

const (
	// reconnectGrace is how long an attachment waits for a runner that is not
	// connected, to learn whether it is coming back or has died.
	reconnectGrace = 2 * time.Second

	// When to try again a node that has no room.
	retryFull    = 5 * time.Second
	retryLowDisk = 30 * time.Second
)

// house returns the copy's container. If it has none, it gets one like spec,
// and if it does not exist, it is made. The caller saves the record.
func (c *hostedCopy) house(ctx context.Context, req control.AttachRequest, spec control.Container) (*residence, error) {
	r, err := c.survivor(ctx)
	if err != nil {
		return nil, err
	}
	if req.Rejoin {
		if gone := c.standing(req.Sandbox).Gone; r == nil || gone != "" {
			return nil, fault.Conflict.Errorf("the sandbox ended, as %s", cmp.Or(gone, reasonUnknown))
		}
	}
	if r != nil {
		return r, nil
	}

	if !c.exists() {
		if err := c.host.welcome(); err != nil {
			return nil, err
		}
	}
	if err := c.host.reserve(); err != nil {
		return nil, err
	}
	var g *guest
	switch {
	case c.exists():
		g, err = c.restart(ctx, spec)
	case req.Restore != "":
		g, err = c.recreate(ctx, spec, req.Epoch, req.Restore)
	default:
		g, err = c.create(ctx, spec)
	}
	if err != nil {
		c.host.unreserve()
		return nil, err
	}
	c.log.Info("a session has a container", "container", containerName(string(g.record.Gate)))
	return c.moveIn(g), nil
}

// survivor returns the copy's container, or nil once one that is ending is gone.
func (c *hostedCopy) survivor(ctx context.Context) (*residence, error) {
	r := c.resident()
	if r == nil {
		return nil, nil
	}
	_ = r.awaitRunner(ctx, reconnectGrace) // one that is only slow keeps its container
	select {
	case <-r.exited:
	default:
		if r.evicted.Load() == nil {
			return r, nil
		}
	}
	return nil, c.evict(r, r.ending())
}

// create makes the copy, empty.
func (c *hostedCopy) create(ctx context.Context, spec control.Container) (*guest, error) {
	g, account, err := c.vacancy(ctx, spec)
	if err == nil {
		c.establish(g, account, disk.Usage{}, "")
	}
	return g, err
}

// vacancy returns an unused container, and the account of its empty folder.
func (c *hostedCopy) vacancy(ctx context.Context, spec control.Container) (g *guest, _ *quota.Account, err error) {
	h := c.host
	if g = h.pool.take(spec); g == nil {
		if g, err = h.fleet.startEmpty(ctx, spec); err != nil {
			return nil, nil, err
		}
	}
	return g, h.quota.Open(c.id.Tenant, h.dir.Folder(g.folder), disk.Usage{}), nil
}

// establish makes the copy exist, with g's folder.
func (c *hostedCopy) establish(g *guest, account *quota.Account, used disk.Usage, unsynced string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.record.Folder, c.record.Used, c.record.Unsynced = g.folder, used, unsynced
	c.account = account
}

// restart starts a container on the copy's files. What they hold by then is
// what the sandbox must not add to, if that is over a limit.
func (c *hostedCopy) restart(ctx context.Context, spec control.Container) (*guest, error) {
	c.mu.Lock()
	account, record := c.account, c.record
	c.mu.Unlock()
	if gate := record.Container.Gate; gate != "" { // Docker may have lost track of it
		if err := c.host.fleet.removeContainer(containerName(string(gate))); err != nil {
			return nil, err
		}
	}
	used, err := account.Settle(ctx)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	c.record.Used = used
	c.mu.Unlock()
	return c.host.fleet.start(ctx, spec, record.Folder)
}

// welcome says why the node takes no new copy, if it doesn't.
func (h *Host) welcome() error {
	switch {
	case h.leaving.Load():
		return fault.Exhausted.Errorf("node %s takes no new sessions, as it is draining", h.ID()).After(retryFull)
	case h.quota.Low():
		return fault.Exhausted.Errorf("node %s takes no new sessions, as its disk is nearly full", h.ID()).After(retryLowDisk)
	}
	return nil
}

// reserve takes room for a container.
func (h *Host) reserve() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.running >= h.capacity {
		return fault.Exhausted.Errorf("node %s is running all of its %d containers (--capacity)", h.ID(), h.capacity).After(retryFull)
	}
	h.running++
	return nil
}

func (h *Host) unreserve() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.running--
}
