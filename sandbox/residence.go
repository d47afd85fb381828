package sandbox

import (
	"context"
	"errors"
	"time"

	"github.com/berth/berth/internal/control"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/sandbox/internal/disk"
	"github.com/berth/berth/sandbox/internal/quota"
	"github.com/berth/berth/sandbox/internal/state"
)

const (
	// reconnectGrace is how long an attachment waits for a runner that is not
	// connected, to learn whether it is coming back or has died.
	reconnectGrace = 2 * time.Second

	// When to try again a node that has no room.
	retryFull    = 5 * time.Second
	retryLowDisk = 30 * time.Second
)

// A residence is a container while a copy has it. It counts toward the capacity.
type residence struct {
	*guest
	network *Network      // that its proxy was made for; guarded by the copy's turn
	vacated chan struct{} // closed once the copy has let it go
}

func (c *hostedCopy) resident() *residence {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.running
}

// house returns the copy's container. If it has none, it gets one like spec,
// and if it does not exist, it is made. The caller saves the record.
func (c *hostedCopy) house(ctx context.Context, spec control.Container) (*residence, error) {
	if r := c.resident(); r != nil {
		_ = r.awaitRunner(ctx, reconnectGrace) // one that is only slow keeps its container
		select {
		case <-r.exited:
		default:
			if r.evicted.Load() == nil {
				return r, nil
			}
		}
		if err := c.evict(r, r.ending()); err != nil {
			return nil, err
		}
	}
	if err := c.host.reserve(); err != nil {
		return nil, err
	}
	start := c.create
	if c.exists() {
		start = c.restart
	}
	g, err := start(ctx, spec)
	if err != nil {
		c.host.unreserve()
		return nil, err
	}
	c.log.Info("a session has a container", "container", containerName(string(g.record.Gate)))
	return c.moveIn(g), nil
}

// create makes the copy, on the empty folder of a new container.
func (c *hostedCopy) create(ctx context.Context, spec control.Container) (g *guest, err error) {
	h := c.host
	if h.leaving.Load() {
		return nil, fault.Exhausted.Errorf("node %s takes no new sessions, as it is draining", h.ID()).After(retryFull)
	}
	if h.quota.Low() {
		return nil, fault.Exhausted.Errorf("node %s takes no new sessions, as its disk is nearly full", h.ID()).After(retryLowDisk)
	}
	if g = h.pool.take(spec); g == nil {
		if g, err = h.fleet.startEmpty(ctx, spec); err != nil {
			return nil, err
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.record.Folder = g.folder
	c.account = h.quota.Open(c.id.Tenant, h.dir.Folder(g.folder), disk.Usage{})
	return g, nil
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

// moveIn makes g, for which room is reserved, the copy's container until it exits.
func (c *hostedCopy) moveIn(g *guest) *residence {
	r := &residence{guest: g, vacated: make(chan struct{})}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.running, c.record.Container = r, g.record
	account := c.account
	c.host.launcher.background.Go(func() {
		<-r.exited
		if c.host.launcher.ctx.Err() != nil {
			return // it runs on, for the next start
		}
		c.moveOut(r, account)
		if r.lost == nil {
			c.settle(account, r.record)
		} else { // the record keeps it, for the next start to remove
			_, _ = account.Settle(c.host.ctx)
		}
	})
	return r
}

func (c *hostedCopy) moveOut(r *residence, account *quota.Account) {
	defer close(r.vacated)
	c.log.Info("a session's container has ended", "reason", r.ending())
	c.host.fleet.forget(r.guest)
	c.host.unreserve()
	c.mu.Lock()
	defer c.mu.Unlock()
	account.Unwatch()
	c.detachLocked(r.ending())
	c.running = nil
}

// settle records that a container is gone, and what it left, so that no later
// start has to measure it.
func (c *hostedCopy) settle(account *quota.Account, ended state.Container) {
	used, err := account.Settle(c.host.ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	if err != nil || c.record.Container != ended {
		return
	}
	c.record.Container, c.record.Used = state.Container{}, used
	if err := c.saveLocked(); err != nil {
		c.log.Warn("the end of a container can't be recorded", "error", err)
	}
}

// ending says why a container that has exited, or is being evicted, ends.
func (r *residence) ending() string {
	if reason := r.evicted.Load(); reason != nil {
		return *reason
	}
	return r.reason()
}

// stop removes the copy's container, if it has one.
func (c *hostedCopy) stop(reason string) error {
	if r := c.resident(); r != nil {
		return c.evict(r, reason)
	}
	return nil
}

// evict removes r, and returns once that has been reported. It needs no turn.
func (c *hostedCopy) evict(r *residence, reason string) error {
	r.evicted.CompareAndSwap(nil, &reason)
	if err := c.host.fleet.remove(r.guest); err != nil {
		return err
	}
	select {
	case <-r.vacated:
		return nil
	case <-time.After(dockerTimeout):
		return errors.New("the container was removed, and Docker has not said so")
	}
}

// meterLocked holds r to the limits in the record.
func (c *hostedCopy) meterLocked(r *residence) {
	c.account.Watch(r.container, c.record.Limits, func(reason string) {
		if err := c.evict(r, reason); err != nil {
			c.log.Error("a container that is over its disk limit can't be stopped", "error", err)
		}
	})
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
