package sandbox

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/internal/control"
	"github.com/berth/berth/internal/version"
)

const (
	auditInterval = 30 * time.Second
	auditSoon     = time.Second
	auditRetry    = 5 * time.Second
	auditTimeout  = time.Minute // for one batch
	turnTimeout   = time.Second
	auditBatch    = 256

	// maxSilence is how long a coordinator counts as live after a heartbeat.
	maxSilence = 3 * control.BeatInterval
)

// A roster knows the live coordinators that speak the node's protocol. Only
// their word is good enough to remove files.
type roster struct {
	changed chan struct{} // a coordinator has appeared, or the node has been away

	mu    sync.Mutex
	heard map[string]time.Time
}

func newRoster() *roster {
	return &roster{changed: make(chan struct{}, 1), heard: map[string]time.Time{}}
}

func (r *roster) hear(member control.Member) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if member.Node != nil || member.Left || member.Protocol != version.Protocol {
		delete(r.heard, member.ID)
		return
	}
	if time.Since(r.heard[member.ID]) > maxSilence {
		nudge(r.changed)
	}
	r.heard[member.ID] = time.Now()
}

// pick returns the coordinator that was heard last, or "" if none is live.
func (r *roster) pick() (coordinator string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.heard, func(_ string, at time.Time) bool { return time.Since(at) > maxSilence })
	for id, at := range r.heard {
		if at.After(r.heard[coordinator]) {
			coordinator = id
		}
	}
	return coordinator
}

// keepAudited audits until the host closes. It does so at once when it may have
// missed something, and then less and less often: a session that was only about
// to go on elsewhere leaves a stray too.
func (h *Host) keepAudited() {
	for wait := auditInterval; ; {
		select {
		case <-h.coordinators.changed:
			wait = auditSoon
		case <-time.After(wait):
			wait = min(2*wait, auditInterval)
		case <-h.ctx.Done():
			return
		}
		coordinator := h.coordinators.pick()
		if coordinator == "" {
			continue
		}
		if err := h.audit(coordinator); err != nil && h.ctx.Err() == nil {
			h.log.Warn("the audit of sessions' files failed", "error", err)
			wait = min(wait, auditRetry)
		} else if !h.busy() {
			wait = auditInterval
		}
	}
}

func (h *Host) listCopies() []*hostedCopy {
	h.mu.Lock()
	copies := slices.Collect(maps.Values(h.copies))
	h.mu.Unlock()
	return slices.DeleteFunc(copies, func(c *hostedCopy) bool { return !c.exists() })
}

// audit asks about every copy. It asks even if there is none, to learn the installation.
func (h *Host) audit(coordinator string) error {
	for rest := h.listCopies(); ; {
		n := min(len(rest), auditBatch)
		if err := h.auditSome(coordinator, rest[:n]); err != nil {
			return err
		}
		if rest = rest[n:]; len(rest) == 0 {
			return nil
		}
	}
}

func (h *Host) auditSome(coordinator string, copies []*hostedCopy) error {
	req := control.AuditRequest{Node: h.ID()}
	claims := make([]uint64, len(copies))
	for i, c := range copies {
		req.Volumes, claims[i] = append(req.Volumes, c.id), c.claims.Load()
	}
	ctx, cancel := context.WithTimeout(h.ctx, auditTimeout)
	defer cancel()
	answer, err := control.Audit.Call(ctx, h.launcher.main, control.CoordinatorAddress(coordinator), req)
	if err != nil {
		return err
	}
	switch served := h.dir.Installation(); {
	case answer.Installation == "":
		return errors.New("the coordinator did not name its installation")
	case answer.Installation == served:
	case served != "" && len(copies) > 0:
		return fmt.Errorf("the files in %s are those of installation %s, and this is %s, so no stray is removed: point the node at its own NATS, or give it an empty --data-dir",
			h.dir.Path(), served, answer.Installation)
	default:
		if err := h.dir.SetInstallation(answer.Installation); err != nil {
			return err
		}
	}

	var removals errgroup.Group
	removals.SetLimit(cap(h.fleet.starts))
	for i, c := range copies {
		stop := func() error { return c.stop(reasonStopped) }
		if slices.Contains(answer.Stale, c.id.ID) {
			removals.Go(func() error { return c.unlessClaimed(claims[i], c.purge) })
		} else if slices.Contains(answer.Unowned, c.id.ID) {
			removals.Go(func() error { return c.unlessClaimed(claims[i], stop) })
		}
	}
	if err := removals.Wait(); err != nil && h.ctx.Err() == nil {
		h.log.Warn("a stray can't be removed", "error", err)
	}
	return nil
}

// unlessClaimed acts on an audit's word, unless a claim has made that
// out of date. A copy that stays busy is left to the next audit.
func (c *hostedCopy) unlessClaimed(claims uint64, act func() error) error {
	select {
	case c.turn <- struct{}{}:
		defer c.release()
	case <-time.After(turnTimeout):
		return nil
	}
	if c.dropped || c.claims.Load() != claims || c.host.ctx.Err() != nil {
		return nil
	}
	return act()
}
