package sandbox

import (
	"context"
	"errors"
	"time"

	"github.com/berth/berth/internal/protocol"
	"github.com/berth/berth/sandbox/internal/state"
)

const (
	sweepInterval = 30 * time.Second

	// purgedMemory is how long a purged copy's id is refused. A request that is
	// later still makes a stray, which an audit finds.
	purgedMemory = 24 * time.Hour
)

// restore takes up what an earlier run left. It adopts the containers that
// records name, and removes the node's others before any new one can start on
// the same files.
func (h *Host) restore(ctx context.Context) error {
	records, err := h.dir.Records()
	if err != nil {
		return err
	}
	folders, err := h.dir.Folders()
	if err != nil {
		return err
	}
	listed, err := h.launcher.docker.Labelled(ctx, labelNode, h.ID())
	if err != nil {
		return err
	}
	alive := map[protocol.SandboxID]string{}
	for _, container := range listed {
		if container.Alive {
			alive[protocol.SandboxID(container.Labels[labelSandbox])] = container.ID
		}
	}

	named := map[string]bool{}
	for _, record := range records {
		if record.Unsynced != "" && record.Unsynced != state.Boot() {
			h.log.Warn("dropped a session's files, as the machine stopped soon after they were restored", "session", record.Copy.Session)
			if err := h.dir.MarkPurged(record.Copy.ID); err != nil {
				return err
			}
			continue
		}
		named[record.Folder] = true
		h.restoreCopy(record, alive[record.Container.Gate])
	}
	for _, folder := range folders {
		if !named[folder] {
			h.fleet.abandon(folder)
		}
	}
	bounded, cancel := context.WithTimeout(ctx, dockerTimeout)
	defer cancel()
	if err := h.fleet.sweepContainers(bounded); err != nil {
		h.log.Warn("stray containers can't be removed", "error", err)
	}
	return ctx.Err()
}

// restoreCopy lists a copy, with its container unless that is "". The secrets of
// its attachment are lost, so nothing gets in or out until its owner rejoins.
func (h *Host) restoreCopy(record state.Record, container string) {
	c := h.newCopy(record.Copy)
	c.record, c.saved = record, record
	account := h.quota.Open(record.Copy.Tenant, h.dir.Folder(record.Folder), record.Used)
	c.account = account
	h.copies[record.Copy.ID] = c

	if container != "" {
		err := c.adopt(container, record)
		if err == nil {
			return
		}
		c.log.Warn("a session's container can't be adopted", "error", err)
	}
	c.detachLocked(reasonMissing)
	if record.Container.Gate != "" {
		account.Unwatch()
		h.loops.Go(func() { c.settle(account, record.Container) })
	}
}

func (c *hostedCopy) adopt(container string, record state.Record) error {
	g, err := c.host.fleet.adopt(container, record)
	if err != nil {
		return err
	}
	c.host.mu.Lock()
	c.host.running++ // even beyond a capacity that has been lowered
	c.host.mu.Unlock()
	r := c.moveIn(g)

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.running != r {
		return nil
	}
	r.adopted = true
	c.meterLocked(r)
	if err := c.route(r, Network{}); err != nil {
		c.log.Warn("an adopted container has no proxy until it is attached", "error", err)
	}
	return nil
}

// keepSwept removes what a crash or a failed removal has left, and syncs what
// has been restored, until the host closes.
func (h *Host) keepSwept() {
	for {
		listing, cancel := context.WithTimeout(h.ctx, dockerTimeout)
		err := h.fleet.sweepContainers(listing)
		cancel()
		err = errors.Join(err, h.fleet.sweepFolders(h.ctx), h.dir.ForgetPurged(time.Now().Add(-purgedMemory)))
		if err != nil && h.ctx.Err() == nil {
			h.log.Warn("strays can't be removed", "error", err)
		}
		if !pause(h.ctx, sweepInterval, nil) {
			return
		}
		if err := h.syncRestored(); err != nil {
			h.log.Warn("restored files can't be synced", "error", err)
		}
	}
}
