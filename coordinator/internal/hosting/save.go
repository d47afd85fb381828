package hosting

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/berth/berth/coordinator/internal/apitypes"
	"github.com/berth/berth/internal/control"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plain"
	"github.com/berth/berth/internal/rpc"
)

const (
	// saveTimeout bounds a snapshot, of which a hostile sandbox sets the pace.
	saveTimeout = 30 * time.Minute

	maxUploads    = 100
	maxUploadPath = 200
)

var errLost = fault.Conflict.Errorf("the session's node was lost, and its files are back at the last snapshot")

// Hibernate stores a session's files, and takes it off its node.
func (s *Service) Hibernate(ctx context.Context, ref Ref) (apitypes.Session, error) {
	if _, err := s.visible(ctx, ref); err != nil {
		return apitypes.Session{}, err
	}
	return hibernateSession.do(ctx, s, ref, rpc.None{})
}

var hibernateSession = operation[rpc.None, apitypes.Session]{"hibernate", (*session).hibernate}

func (h *session) hibernate(ctx context.Context, _ rpc.None) (apitypes.Session, error) {
	if err := h.admit(ctx); err != nil {
		return apitypes.Session{}, err
	}
	defer func() { <-h.turn }()
	err := h.leaveNode(ctx, func(r *record) { r.Hibernated = true })
	if err == nil {
		err = h.reportLoss(ctx)
	}
	r, _ := h.record()
	return r.public(h.ref), err
}

// leaveNode saves the files, and then removes them from their node with the
// container. The caller holds the turn.
func (h *session) leaveNode(ctx context.Context, change func(*record)) error {
	h.still.Lock()
	defer h.still.Unlock()
	if h.transferring() {
		return fault.Conflict.Errorf("a file or an archive of the session is being read or put: wait for that to end")
	}
	if err := ignore(h.snapshot(ctx), errLost); err != nil {
		return err
	}
	h.sandbox.reset()
	var left record
	if err := h.update(func(r *record) { left = *r; r.leaveNode(); change(r) }); err != nil || left.Node == "" {
		return err
	}
	// Should this fail, the node's audit finds the copy.
	_, err := control.Purge.Call(h.life, h.service.config.Conn, control.NodeAddress(left.Node), left.claim(h.ref))
	h.service.warn("a session's files are still on the node that it left", h.ref, err)
	return nil
}

// save brings the session's snapshot up to date. No script may be running.
func (h *session) save(ctx context.Context) error {
	h.still.Lock()
	defer h.still.Unlock()
	return h.snapshot(ctx)
}

// saveBeforeTask saves what uploads and scripts have made ready for a task, so
// that the loss of a node costs no more than that task's work.
func (h *session) saveBeforeTask(ctx context.Context) {
	r, _ := h.record()
	if unsaved := len(r.Unsaved.Uploads) > 0 || h.log.state().lastScript > r.Unsaved.After; unsaved && !h.service.config.Alone {
		h.service.warn("a task starts without a new snapshot", h.ref, h.save(ctx))
	}
}

// snapshot is save for a caller that holds the files still. It tries again until
// the node answers or is lost.
func (h *session) snapshot(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, saveTimeout)
	defer cancel()
	defer context.AfterFunc(h.life, cancel)()
	s := h.service
	before, ok := h.record()
	if !ok {
		return errMoved
	} else if before.safe() {
		return nil
	}
	for deadline := time.Now().Add(s.config.NodeTimeout + nodePatience); ; {
		err := h.snapshotOnce(ctx, before.Copy)
		if !errors.Is(err, fault.Unavailable) || time.Now().After(deadline) {
			return err
		}
		if err := sleep(ctx, nodeRetry); err != nil {
			return err
		}
	}
}

func (h *session) snapshotOnce(ctx context.Context, copyID string) error {
	s, began := h.service, time.Now()
	executor, err := h.sandbox.current()
	if r, _ := h.record(); err == nil && r.Copy == copyID {
		err = executor.Start(ctx)
	}
	r, ok := h.record()
	switch {
	case !ok:
		return errMoved
	case r.Copy != copyID:
		return errLost
	case err != nil:
		return err
	}

	h.snapshots++
	next := savepoint{Name: snapshotName(h.epoch, h.snapshots), Seq: h.log.state().seq, Time: began.UTC()}
	request := control.SnapshotRequest{Claim: r.claim(h.ref), Name: next.Name, Parent: r.Snapshot.Name}
	stored, err := control.Snapshot.Call(ctx, s.config.Conn, control.NodeAddress(r.Node), request)
	if errors.Is(err, fault.Conflict) {
		h.sandbox.reset() // its container ended unnoticed
		return fault.Unavailable.Errorf("%v", err)
	} else if err != nil {
		return placement{h}.check(err)
	}
	next.Size = stored.Bytes
	if err := h.updateCopy(copyID, func(r *record) { r.Snapshot, r.Unsaved = next, unsaved{After: next.Seq} }); err != nil {
		return err
	}
	s.metrics.snapshots.Observe(time.Since(began).Seconds())
	s.litter(h.ref.Tenant, supersededWait)
	// The next prune takes what this one leaves.
	s.warn("an old snapshot was not dropped", h.ref, s.snapshots.Prune(ctx, h.ref.Tenant, h.ref.Session, next.Name))
	return nil
}

// snapshotName gives names that rise, across owners too.
func snapshotName(epoch uint64, n int) string { return fmt.Sprintf("%012d-%09d", epoch, n) }

// noteUpload stores that a path was put into a copy, since the log doesn't.
func (h *session) noteUpload(copyID, path string) error {
	path = plain.Line(plain.Head(path, maxUploadPath))
	return h.updateCopy(copyID, func(r *record) {
		switch u := &r.Unsaved; {
		case slices.Contains(u.Uploads, path):
		case len(u.Uploads) < maxUploads:
			u.Uploads = append(u.Uploads, path)
		default:
			u.More++
		}
	})
}
