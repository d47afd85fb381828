package sandbox

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/berth/berth/internal/control"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/id"
	"github.com/berth/berth/internal/protocol"
	"github.com/berth/berth/sandbox/internal/egress"
	"github.com/berth/berth/sandbox/internal/quota"
	"github.com/berth/berth/sandbox/internal/state"
)

// Reasons for which an attachment ends. Each completes "the sandbox ended, as".
const (
	reasonMoved   = "its session has attached to it anew"
	reasonStopped = "it was stopped"
	reasonPurged  = "its files were deleted"
	reasonMissing = "its container did not outlast its node's restart"
	reasonUnknown = "it is not attached to a container"
)

// A hostedCopy is one session's files on a [Host], and their container.
// Requests about it take turns. It is on the host's list from the first one, and
// stays there only if it then exists.
type hostedCopy struct {
	host   *Host
	id     control.Volume
	log    *slog.Logger
	ledger egress.Ledger

	// claims counts new owners, and the attempts to attach that have ended.
	claims atomic.Uint64

	turn    chan struct{} // a lock that a context can stop waiting for
	dropped bool          // from the host's list; guarded by turn

	// mu guards the rest against the end of the container, which takes no turn.
	mu            sync.Mutex
	account       *quota.Account // nil unless the copy exists; changes only in a turn
	record, saved state.Record
	running       *residence
	farewell      farewell
	errands       map[*errand]bool
}

// A farewell is the end of the latest attachment.
type farewell struct {
	sandbox protocol.SandboxID
	reason  string
}

func (h *Host) newCopy(name control.Volume) *hostedCopy {
	return &hostedCopy{
		host: h, id: name, turn: make(chan struct{}, 1), record: state.Record{Copy: name}, errands: map[*errand]bool{},
		log: h.log.With("tenant", name.Tenant, "session", name.Session, "copy", name.ID),
	}
}

// acquire waits for the turn of a copy, which may not exist. The caller releases it.
func (h *Host) acquire(ctx context.Context, name control.Volume) (*hostedCopy, error) {
	if !id.Valid(name.ID) || !id.Valid(name.Tenant) || !id.Valid(name.Session) {
		return nil, fault.Invalid.Errorf("a copy, its tenant and its session must each be named by an id")
	}
	for {
		h.mu.Lock()
		c := h.copies[name.ID]
		if c == nil {
			c = h.newCopy(name)
			c.turn <- struct{}{} // so that its release takes it off the list
			h.copies[name.ID] = c
			h.mu.Unlock()
			return c, nil
		}
		h.mu.Unlock()

		select {
		case c.turn <- struct{}{}:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		switch {
		case ctx.Err() != nil:
			c.release()
			return nil, ctx.Err()
		case c.dropped:
			c.release()
		case c.id != name:
			c.release()
			return nil, fault.Forbidden.Errorf("copy %s is another session's", name.ID)
		default:
			return c, nil
		}
	}
}

func (c *hostedCopy) release() {
	if !c.exists() && !c.dropped {
		c.dropped = true
		c.host.mu.Lock()
		delete(c.host.copies, c.id.ID)
		c.host.mu.Unlock()
	}
	<-c.turn
}

func (c *hostedCopy) exists() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.account != nil
}

// fence refuses an earlier owner's epoch. A later one ends any attachment but
// keep. The caller saves it before answering.
func (c *hostedCopy) fence(epoch uint64, keep protocol.SandboxID) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if control.Fencing && epoch < c.record.Epoch {
		return c.fenced(epoch, c.record.Epoch)
	}
	if epoch <= c.record.Epoch {
		return nil
	}
	if c.record.Sandbox != keep {
		c.detachLocked(reasonMoved)
	}
	c.interruptLocked(epoch, "")
	c.record.Epoch = epoch
	c.claims.Add(1)
	return nil
}

// saveEpoch writes only if the epoch has been raised, so that an owner can still
// poll and stop a sandbox that has filled the disk.
func (c *hostedCopy) saveEpoch() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.record.Epoch == c.saved.Epoch {
		return nil
	}
	return c.saveLocked()
}

// saveLocked makes the record of a copy that exists durable, unless it already is.
func (c *hostedCopy) saveLocked() error {
	if c.account == nil || c.record == c.saved {
		return nil
	}
	if err := c.host.dir.Save(c.record); err != nil {
		return err
	}
	c.saved = c.record
	return nil
}

// detachLocked ends the attachment, if there is one, and tells it why.
func (c *hostedCopy) detachLocked(reason string) {
	if c.record.Sandbox == "" {
		return
	}
	if c.running != nil {
		c.running.relay.Unbind()
	}
	c.farewell, c.record.Sandbox = farewell{c.record.Sandbox, reason}, ""
	_ = c.host.launcher.main.Publish(c.farewell.sandbox.Gone(), []byte(reason)) // a poll says it again
}

// standing says whether sandbox is attached, and if not, why.
func (c *hostedCopy) standing(sandbox protocol.SandboxID) control.Polled {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch sandbox {
	case "":
	case c.record.Sandbox:
		return control.Polled{Detached: c.running != nil && c.running.adopted}
	case c.farewell.sandbox:
		return control.Polled{Gone: c.farewell.reason}
	}
	return control.Polled{Gone: reasonUnknown}
}

// purge removes the copy and its container. From its first step on, the copy is
// refused, and what a crash leaves is a stray.
func (c *hostedCopy) purge() error {
	c.mu.Lock()
	account, folder := c.account, c.record.Folder
	err := c.host.dir.MarkPurged(c.id.ID)
	if err == nil {
		c.account = nil
	}
	c.mu.Unlock()
	if err != nil || account == nil {
		return err
	}
	err = c.stop(reasonPurged)
	account.Close()
	if err != nil {
		c.host.fleet.abandon(folder)
		return err
	}
	c.log.Info("purged a session's files")
	return c.host.fleet.removeFolder(c.host.ctx, folder)
}
