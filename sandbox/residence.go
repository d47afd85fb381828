package sandbox

import (
	"errors"
	"time"

	"github.com/berth/berth/sandbox/internal/quota"
	"github.com/berth/berth/sandbox/internal/state"
)

// A residence is a container while a copy has it. It counts toward the capacity.
type residence struct {
	*guest
	network *Network      // that its proxy was made for; guarded by the copy's turn
	vacated chan struct{} // closed once the copy has let it go
	packing chan struct{} // a lock, held for a snapshot

	// adopted says that it has not been attached since the node started. The
	// copy's mutex guards it.
	adopted bool
}

func (c *hostedCopy) resident() *residence {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.running
}

// moveIn makes g, for which room is reserved, the copy's container until it exits.
func (c *hostedCopy) moveIn(g *guest) *residence {
	r := &residence{guest: g, vacated: make(chan struct{}), packing: make(chan struct{}, 1)}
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
	c.interruptLocked(c.record.Epoch, r.ending())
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
