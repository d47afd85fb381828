package sandbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/berth/berth/internal/control"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/snapshot"
	"github.com/berth/berth/sandbox/internal/disk"
	"github.com/berth/berth/sandbox/internal/haul"
	"github.com/berth/berth/sandbox/internal/quota"
	"github.com/berth/berth/sandbox/internal/state"
)

// snapshot implements [control.Snapshot]. It takes the copy's turn only to begin.
func (h *Host) snapshot(ctx context.Context, req control.SnapshotRequest) (stored control.Stored, err error) {
	var save func() (control.Stored, error)
	end := func() {}
	defer func() { end() }()
	err = h.inTurn(ctx, control.SandboxRequest{Claim: req.Claim}, func(c *hostedCopy) error {
		ctx, end = c.beginErrand(ctx, req.Epoch) // first, so that no end of the container is missed
		r := c.resident()
		if r == nil {
			return fault.Conflict.Errorf("session %s has no container on node %s", c.id.Session, h.ID())
		}
		allowance := c.account.Allowance(c.limits())
		save = func() (control.Stored, error) { return c.save(ctx, r, req, allowance) }
		return nil
	})
	if err != nil {
		return stored, err
	}
	stored, err = save()
	if err := outcome(ctx, err); err != nil {
		return stored, fmt.Errorf("take a snapshot: %w", h.unlessStopping(err))
	}
	return stored, nil
}

func (c *hostedCopy) limits() quota.Limits {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.record.Limits
}

// save stores r's files, after any snapshot that is under way.
func (c *hostedCopy) save(ctx context.Context, r *residence, req control.SnapshotRequest, allowance int64) (control.Stored, error) {
	select {
	case r.packing <- struct{}{}:
		defer func() { <-r.packing }()
	case <-ctx.Done():
		return control.Stored{}, ctx.Err()
	}
	start := time.Now()
	stats, err := c.host.hauler.Save(ctx, r.relay, c.snapshotID(req.Name), req.Parent, allowance)
	if err == nil {
		c.log.Info("took a snapshot", "snapshot", req.Name, "took", time.Since(start),
			"chunks", stats.Chunks, "bytes", stats.Bytes, "new_bytes", stats.NewBytes)
	}
	return control.Stored{Bytes: stats.Bytes}, err
}

func (c *hostedCopy) snapshotID(name string) snapshot.ID {
	return snapshot.ID{Tenant: c.id.Tenant, Session: c.id.Session, Name: name}
}

// recreate makes the copy from a snapshot. Until its files are whole the
// copy does not exist, so whatever a crash leaves is a stray.
func (c *hostedCopy) recreate(ctx context.Context, spec control.Container, epoch uint64, name string) (_ *guest, err error) {
	ctx, end := c.beginErrand(ctx, epoch)
	defer end()
	defer func() {
		if err != nil {
			err = fmt.Errorf("restore snapshot %s: %w", name, outcome(ctx, err))
		}
	}()
	h, start := c.host, time.Now()
	load, err := h.hauler.Fetch(ctx, c.snapshotID(name))
	if err != nil {
		return nil, err
	}
	defer load.Close()
	g, account, err := c.vacancy(ctx, spec)
	if err != nil {
		return nil, err
	}
	used, err := fill(ctx, g, account, load)
	if err != nil {
		account.Close()
		if err := h.fleet.discard(g); err != nil {
			c.log.Warn("what a failed restore left can't be removed yet", "error", err)
		}
		return nil, err
	}
	c.establish(g, account, used, state.Boot())
	c.log.Info("restored a snapshot", "snapshot", name, "took", time.Since(start))
	return g, nil
}

// fill unpacks load in g, and returns what that takes. It is what the session
// then must not add to, if it is over a limit.
func fill(ctx context.Context, g *guest, account *quota.Account, load *haul.Load) (disk.Usage, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	account.Watch(g.container, quota.Limits{Disk: load.Disk()}, func(reason string) {
		cancel(fault.Exhausted.Errorf("the sandbox was stopped, as %s", reason))
	})
	err := outcome(ctx, load.Unpack(ctx, g.relay))
	account.Unwatch()
	if err != nil {
		return disk.Usage{}, err
	}
	used, err := account.Settle(ctx)
	return used, outcome(ctx, err)
}

// syncRestored has restored files written to the disk, and records that they are.
func (h *Host) syncRestored() error {
	copies := slices.DeleteFunc(h.listCopies(), func(c *hostedCopy) bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return c.record.Unsynced == ""
	})
	if len(copies) == 0 {
		return nil
	}
	err := disk.Sync(h.dir.Path())
	if err != nil {
		return err
	}
	for _, c := range copies {
		c.mu.Lock()
		c.record.Unsynced = ""
		err = errors.Join(err, c.saveLocked())
		c.mu.Unlock()
	}
	return err
}
