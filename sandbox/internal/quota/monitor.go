// Package quota owns the sharing of a node's disk. Bind mounts have no quota,
// so it measures the folders of running sandboxes, and has offenders stopped.
//
// A folder is measured at intervals that follow from what that costs, and
// sooner when the file system has lost as much as the folder had room for.
package quota

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"sync"
	"time"

	"github.com/berth/berth/internal/size"
	"github.com/berth/berth/sandbox/internal/disk"
)

const (
	tick     = 200 * time.Millisecond // between checks of the free space
	maxScans = 4                      // at once

	// After a scan, a folder rests for a multiple of the time that it took.
	restChanged   = 20
	restUnchanged = 1000
	minRest       = 2 * time.Second
	maxRest       = 2 * time.Minute

	// censusBytes is the loss of free space after which deleted files are counted.
	censusBytes = 4 * size.MiB

	// minFreeFiles is the inodes that are kept free.
	minFreeFiles = 1024
)

// A Monitor keeps the accounts of the folders on one file system. It is safe
// for concurrent use.
type Monitor struct {
	dir     string
	minFree int64
	log     *slog.Logger
	scans   chan struct{}
	tasks   sync.WaitGroup

	mu       sync.Mutex
	watches  map[*Account]*watch
	tenants  map[string]int64
	free     disk.Usage
	consumed disk.Usage // the sum of every fall in free
}

// NewMonitor returns a monitor that keeps minFree bytes free on dir's file system.
func NewMonitor(dir string, minFree int64, log *slog.Logger) (*Monitor, error) {
	free, err := disk.Free(dir)
	if err != nil {
		return nil, err
	}
	return &Monitor{
		dir: dir, minFree: minFree, log: log, scans: make(chan struct{}, maxScans),
		watches: map[*Account]*watch{}, tenants: map[string]int64{}, free: free,
	}, nil
}

// Tenants returns the bytes of each tenant's folders.
func (m *Monitor) Tenants() map[string]int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Clone(m.tenants)
}

// Low reports whether less is free than should be.
func (m *Monitor) Low() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	spare := m.spare()
	return spare.Bytes < 0 || spare.Files < 0
}

func (m *Monitor) spare() disk.Usage {
	return disk.Usage{Bytes: m.free.Bytes - m.minFree, Files: m.free.Files - minFreeFiles}
}

// Run enforces the limits until ctx ends.
func (m *Monitor) Run(ctx context.Context) {
	defer m.tasks.Wait()
	m.tasks.Go(func() { m.countUnlinked(ctx) })
	for ticks := time.Tick(tick); await(ctx, ticks); {
		free, err := disk.Free(m.dir)
		m.mu.Lock()
		if err == nil { // or else the scans say what is wrong
			m.consumed.Bytes += max(0, m.free.Bytes-free.Bytes)
			m.consumed.Files += max(0, m.free.Files-free.Files)
			m.free = free
		}
		m.stopFastest()
		for a, w := range m.watches {
			if m.isDue(a, w) {
				w.scanning = true
				m.tasks.Go(func() { m.scan(ctx, a, w) })
			}
		}
		m.mu.Unlock()
	}
}

func await(ctx context.Context, ticks <-chan time.Time) bool {
	select {
	case <-ticks:
		return true
	case <-ctx.Done():
		return false
	}
}

func (m *Monitor) isDue(a *Account, w *watch) bool {
	now := time.Now()
	if w.scanning || w.stopping || now.Before(w.earliest) {
		return false
	}
	room, spare := a.room(w), m.spare()
	return now.After(w.due) ||
		m.consumed.Bytes-w.consumed.Bytes > max(slackBytes, min(room.Bytes, spare.Bytes)) ||
		m.consumed.Files-w.consumed.Files > max(slackFiles, min(room.Files, spare.Files))
}

func (m *Monitor) scan(ctx context.Context, a *Account, w *watch) {
	m.scans <- struct{}{} // every holder ends with ctx
	defer func() { <-m.scans }()
	a.measuring.Lock()
	defer a.measuring.Unlock()

	m.mu.Lock()
	watched, maxFiles := m.watches[a] == w, max(w.limits.files(), w.baseline.Files)+slackFiles
	w.consumed = m.consumed
	m.mu.Unlock()
	if !watched {
		return
	}
	start := time.Now()
	used := a.measure(ctx, maxFiles)
	took := time.Since(start)

	m.mu.Lock()
	defer m.mu.Unlock()
	if m.watches[a] != w || ctx.Err() != nil {
		return
	}
	rest := took * restChanged
	if used == a.measured {
		rest = took * restUnchanged
	}
	w.scanning, w.earliest, w.due = false, time.Now().Add(took), time.Now().Add(min(max(rest, minRest), maxRest))
	a.set(used, a.unlinked)
	m.stop(w, a.judge(w))
}

// countUnlinked charges accounts for the deleted files that their containers hold open.
func (m *Monitor) countUnlinked(ctx context.Context) {
	var held map[string]int64
	var counted int64
	for ticks := time.Tick(2 * tick); await(ctx, ticks); {
		containers := map[string]bool{}
		m.mu.Lock()
		if len(held) > 0 || m.consumed.Bytes-counted > censusBytes {
			counted = m.consumed.Bytes
			for _, w := range m.watches {
				containers[w.container] = true
			}
		}
		m.mu.Unlock()
		if len(containers) == 0 {
			continue
		}
		held = disk.Unlinked(m.dir, func(container string) bool { return containers[container] })
		m.mu.Lock()
		for a, w := range m.watches {
			if bytes := held[w.container]; bytes != a.unlinked {
				a.set(a.measured, bytes)
				w.due = time.Time{} // the last scan may have counted them under their names
			}
		}
		m.mu.Unlock()
	}
}

// stopFastest stops the container that has taken the most since the disk ran low.
func (m *Monitor) stopFastest() {
	spare := m.spare()
	var fastest *watch
	var most int64
	for a, w := range m.watches {
		var taken int64
		if growth := a.growth(w); spare.Bytes < 0 {
			taken = growth.Bytes
		} else if spare.Files < 0 {
			taken = growth.Files
		}
		if taken > most && !w.stopping {
			fastest, most = w, taken
		}
	}
	if fastest != nil {
		m.stop(fastest, fmt.Sprintf("its files kept growing while its node's disk was nearly full (%s is kept free)", size.Format(m.minFree)))
	}
}

// stop ends w's container, unless there is no reason.
func (m *Monitor) stop(w *watch, reason string) {
	if reason == "" || w.stopping {
		return
	}
	w.stopping = true
	m.tasks.Go(func() {
		w.stop(reason)
		m.mu.Lock()
		defer m.mu.Unlock()
		w.stopping = false
	})
}
