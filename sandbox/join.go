package sandbox

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/control"
	"github.com/berth/berth/internal/rpc"
)

const (
	joinTimeout = 5 * time.Second
	joinRetry   = time.Second

	// absenceCheck is the time between looks at the clock and the connection,
	// and maxGap the longest that is not a sign of having been paused.
	absenceCheck = 250 * time.Millisecond
	maxGap       = control.BeatInterval
)

// keepJoining joins, however long NATS is away.
func (h *Host) keepJoining(ctx context.Context, conn *nats.Conn) error {
	for {
		waiting, cancel := context.WithTimeout(ctx, joinTimeout)
		err := conn.FlushWithContext(waiting)
		cancel()
		if err == nil {
			err = h.join(conn)
		}
		if err == nil || conn.IsClosed() {
			return err
		}
		h.depart()
		if !pause(ctx, joinRetry, nil) {
			return fmt.Errorf("join the service: %w", context.Cause(ctx))
		}
		h.log.Warn("NATS does not answer, so the node has not joined yet", "error", err)
	}
}

// depart undoes join.
func (h *Host) depart() {
	for _, step := range slices.Backward(h.leave) {
		step()
	}
	h.leave = nil
}

// join serves the node's methods, and then says that it does.
func (h *Host) join(conn *nats.Conn) error {
	server, err := rpc.Serve(conn, control.NodeAddress(h.ID()),
		control.Attach.Handle(h.attach), control.Poll.Handle(h.poll), control.Snapshot.Handle(h.snapshot),
		control.Stop.Handle(h.stopCopy), control.Purge.Handle(h.purge))
	if err != nil {
		return err
	}
	h.leave = append(h.leave, server.Close)

	members, err := control.Listen(conn, h.coordinators.hear)
	if err != nil {
		return err
	}
	h.leave = append(h.leave, func() { _ = members.Unsubscribe() }) // fails only if the connection has closed

	silence, err := control.Announce(conn, h.describe)
	if err != nil {
		return err
	}
	h.leave = append(h.leave, silence)
	if err := conn.Flush(); err != nil {
		return fmt.Errorf("join the service: %w", err)
	}
	return nil
}

func (h *Host) describe() control.Member {
	leaving := h.leaving.Load()
	status := control.NodeStatus{
		Capacity: h.capacity, Warm: h.pool.count(), Disk: h.quota.Tenants(),
		Draining: leaving || h.quota.Low(), Leaving: leaving,
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	status.Running = h.running
	return control.Member{ID: h.ID(), Node: &status}
}

// watchAbsences asks for an audit whenever the node may have been given up for
// lost: after a reconnect, and after it or its machine has stood still.
func (h *Host) watchAbsences() {
	conn := h.launcher.main
	last, reconnects := time.Now(), conn.Stats().Reconnects
	for pause(h.ctx, absenceCheck, nil) {
		count, now := conn.Stats().Reconnects, time.Now()
		gap := max(now.Sub(last), now.Round(0).Sub(last.Round(0))) // only the wall clock runs during a suspend
		if gap > maxGap || count != reconnects {
			nudge(h.coordinators.changed)
		}
		last, reconnects = now, count
	}
}
