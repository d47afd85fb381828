package quota

import (
	"context"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/berth/berth/internal/size"
	"github.com/berth/berth/sandbox/internal/disk"
)

const (
	// A folder may have a file for each bytesPerFile of its limit, as a new
	// ext4 file system has, and at least minFiles.
	bytesPerFile = 16 * size.KiB
	minFiles     = 10_000

	// A sandbox writes a little just by starting, or by deleting files. That
	// much is not growth.
	slackBytes = 512 * size.KiB
	slackFiles = 64
)

// Limits bound the bytes of one folder, and unless Tenant is zero, those of all
// its tenant's folders together.
type Limits struct {
	Disk   int64 `json:"disk"`
	Tenant int64 `json:"tenant,omitempty"`
}

func (l Limits) files() int64 { return max(l.Disk/bytesPerFile, minFiles) }

// An Account is one folder's share of the disk.
type Account struct {
	monitor     *Monitor
	tenant, dir string
	measuring   sync.Mutex

	// The monitor's mutex guards the rest.
	measured disk.Usage
	unlinked int64
	exact    bool // nothing has written since it was measured
	closed   bool
}

// A watch is an account's state while a container can write to it.
type watch struct {
	container string
	limits    Limits
	stop      func(reason string)

	// baseline is what the folder held when it was last within every limit, or
	// the least that it has held since.
	baseline disk.Usage

	consumed           disk.Usage // the monitor's, when the last scan began
	earliest, due      time.Time  // for the next scan
	scanning, stopping bool
}

// Open starts the account of a folder that is known to hold used.
func (m *Monitor) Open(tenant, dir string, used disk.Usage) *Account {
	a := &Account{monitor: m, tenant: tenant, dir: dir, exact: true}
	m.mu.Lock()
	defer m.mu.Unlock()
	a.set(used, 0)
	return a
}

// Watch holds the folder to its limits until Unwatch. If it is over one and
// grows, stop is called, on a goroutine of its own, to end the container. It is
// called again if it returns with the account still watched. A second Watch
// only changes the limits.
func (a *Account) Watch(container string, limits Limits, stop func(reason string)) {
	m := a.monitor
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.watches[a] == nil {
		m.watches[a] = &watch{container: container, stop: stop, baseline: a.measured, consumed: m.consumed}
	}
	m.watches[a].limits, a.exact = limits, false
}

// Unwatch says that a container has written to the folder, and has ended.
func (a *Account) Unwatch() {
	a.monitor.mu.Lock()
	defer a.monitor.mu.Unlock()
	delete(a.monitor.watches, a)
	a.set(a.measured, 0)
	a.exact = false
}

// Settle returns what an unwatched folder holds, and measures it if need be.
// Its only error is that of ctx.
func (a *Account) Settle(ctx context.Context) (disk.Usage, error) {
	a.measuring.Lock()
	defer a.measuring.Unlock()
	m := a.monitor
	m.mu.Lock()
	used, known := a.measured, a.exact || a.closed || m.watches[a] != nil
	m.mu.Unlock()
	if known {
		return used, nil
	}
	if used = a.measure(ctx, math.MaxInt64); ctx.Err() != nil {
		return disk.Usage{}, ctx.Err()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	a.set(used, 0)
	a.exact = true
	return used, nil
}

// Allowance returns a limit that the folder is within, even if it is over its
// own, has grown a little since it was measured, or moves to another file system.
func (a *Account) Allowance(limits Limits) int64 {
	a.monitor.mu.Lock()
	defer a.monitor.mu.Unlock()
	allowance := max(limits.Disk, a.measured.Bytes)
	if a.measured.Files > limits.files() {
		allowance = max(allowance, a.measured.Files*bytesPerFile)
	}
	return allowance + min(limits.Disk/4, math.MaxInt64-allowance)
}

// Close ends the account. Once it returns, the monitor leaves the folder alone.
func (a *Account) Close() {
	a.measuring.Lock()
	defer a.measuring.Unlock()
	a.monitor.mu.Lock()
	defer a.monitor.mu.Unlock()
	delete(a.monitor.watches, a)
	a.set(disk.Usage{}, 0)
	a.closed = true
}

func (a *Account) measure(ctx context.Context, maxFiles int64) disk.Usage {
	used, err := disk.Measure(ctx, a.dir, maxFiles)
	if err != nil && ctx.Err() == nil {
		a.monitor.log.Warn("part of a sandbox's files can't be measured", "error", err)
	}
	return used
}

func (a *Account) used() disk.Usage {
	return disk.Usage{Bytes: a.measured.Bytes + a.unlinked, Files: a.measured.Files}
}

func (a *Account) set(measured disk.Usage, unlinked int64) {
	totals := a.monitor.tenants
	totals[a.tenant] -= a.used().Bytes
	a.measured, a.unlinked = measured, unlinked
	if totals[a.tenant] += a.used().Bytes; totals[a.tenant] == 0 {
		delete(totals, a.tenant)
	}
}

// growth returns how far the folder is beyond its baseline and the slack.
func (a *Account) growth(w *watch) disk.Usage {
	used := a.used()
	return disk.Usage{Bytes: used.Bytes - w.baseline.Bytes - slackBytes, Files: used.Files - w.baseline.Files - slackFiles}
}

// room returns what the folder may still take. It is negative over a limit.
func (a *Account) room(w *watch) disk.Usage {
	used := a.used()
	room := disk.Usage{Bytes: w.limits.Disk - used.Bytes, Files: w.limits.files() - used.Files}
	if w.limits.Tenant > 0 {
		room.Bytes = min(room.Bytes, w.limits.Tenant-a.monitor.tenants[a.tenant])
	}
	return room
}

// judge returns why the container must stop, or "". It moves the baseline.
func (a *Account) judge(w *watch) (reason string) {
	const advice = ": delete some files before writing more"
	used, room, growth, spare := a.used(), a.room(w), a.growth(w), a.monitor.spare()
	switch {
	case growth.Bytes > 0 && used.Bytes > w.limits.Disk:
		return fmt.Sprintf("its files grew to %s, over the limit of %s (--disk)"+advice, size.Format(used.Bytes), size.Format(w.limits.Disk))
	case growth.Bytes > 0 && room.Bytes < 0:
		return fmt.Sprintf("its tenant's files grew to %s, over the limit of %s (max_disk)"+advice,
			size.Format(a.monitor.tenants[a.tenant]), size.Format(w.limits.Tenant))
	case growth.Files > 0 && room.Files < 0:
		return fmt.Sprintf("it has more than the %d files that go with a limit of %s (--disk)"+advice, w.limits.files(), size.Format(w.limits.Disk))
	}
	if used.Bytes < w.baseline.Bytes || min(room.Bytes, spare.Bytes) >= 0 {
		w.baseline.Bytes = used.Bytes
	}
	if used.Files < w.baseline.Files || min(room.Files, spare.Files) >= 0 {
		w.baseline.Files = used.Files
	}
	return ""
}
