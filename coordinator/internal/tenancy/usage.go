package tenancy

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/berth/berth/coordinator/internal/apitypes"
	"github.com/berth/berth/coordinator/internal/store"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/id"
)

const oneDay = 24 * time.Hour

func dayOf(t time.Time) string { return t.UTC().Format(time.DateOnly) }

// Count adds to a tenant's usage of today, without I/O. It shows at once on
// this coordinator, and is stored within a second or so.
func (r *Registry) Count(id string, used apitypes.Usage) {
	if used != (apitypes.Usage{}) {
		r.meter.count(tenantDay{tenant: id, day: dayOf(r.now())}, used)
	}
}

// CheckTokens returns [fault.Exhausted] if a tenant has spent today's tokens.
// It does no I/O.
func (r *Registry) CheckTokens(t Tenant) error {
	if t.MaxTokens == 0 {
		return nil
	}
	now := r.now()
	td := tenantDay{tenant: t.ID, day: dayOf(now)}
	stored, _ := r.meter.recent.Cached(td.key())
	used := stored.Value.total(r.meter.own(td))
	if spent := sum(sum(used.InputTokens, used.OutputTokens), used.EmbeddingTokens); spent >= t.MaxTokens {
		return fault.Exhausted.Errorf("the tenant has used %d tokens today, and its max_tokens is %d; the count starts again at 00:00 UTC", spent, t.MaxTokens).
			After(now.Truncate(oneDay).Add(oneDay).Sub(now))
	}
	return nil
}

// Usage returns a report's Total and Days, for the UTC days of from and to and
// those between. A zero time is an open end.
func (r *Registry) Usage(ctx context.Context, id string, from, to time.Time) (apitypes.UsageReport, error) {
	if _, err := r.ByID(ctx, id); err != nil {
		return apitypes.UsageReport{}, err
	}
	own := r.meter.ownDays(id) // first, because a counter is dropped once it is stored
	keys, err := r.meter.history.Keys(ctx, id+".")
	if err != nil {
		return apitypes.UsageReport{}, err
	}
	days := slices.Collect(maps.Keys(own))
	for _, key := range keys {
		days = append(days, strings.TrimPrefix(key, id+"."))
	}
	slices.Sort(days)

	report := apitypes.UsageReport{Days: []apitypes.DayUsage{}}
	for _, day := range slices.Compact(days) {
		if !from.IsZero() && day < dayOf(from) || !to.IsZero() && day > dayOf(to) {
			continue
		}
		stored, err := r.meter.history.Get(ctx, tenantDay{tenant: id, day: day}.key())
		if err != nil && !errors.Is(err, fault.NotFound) {
			return apitypes.UsageReport{}, err
		}
		if used := stored.Value.total(own[day]); used != (apitypes.Usage{}) {
			report.Days, report.Total = append(report.Days, apitypes.DayUsage{Day: day, Usage: used}), add(report.Total, used)
		}
	}
	return report, nil
}

const (
	flushInterval = time.Second
	closeTimeout  = 5 * time.Second
)

// A tenantDay identifies one tenant's usage on one day.
type tenantDay struct{ tenant, day string }

func (td tenantDay) key() string { return td.tenant + "." + td.day }

// A counter is all that one process has counted for a tenantDay, and how much of that is stored.
type counter struct {
	id           string
	used, stored apitypes.Usage
}

// A dayUsage is a tenantDay as it is stored: its counters, by id. Each counter has
// one writer, which writes the total, so a repeated write counts once.
type dayUsage map[string]apitypes.Usage

// total sums the counters. It uses own in place of its stored copy, which may be behind.
func (d dayUsage) total(own counter) apitypes.Usage {
	total := own.used
	for id, used := range d {
		if id != own.id {
			total = add(total, used)
		}
	}
	return total
}

func add(a, b apitypes.Usage) apitypes.Usage {
	return apitypes.Usage{
		Tasks: sum(a.Tasks, b.Tasks), Scripts: sum(a.Scripts, b.Scripts), ScriptMS: sum(a.ScriptMS, b.ScriptMS),
		InputTokens: sum(a.InputTokens, b.InputTokens), OutputTokens: sum(a.OutputTokens, b.OutputTokens),
		CachedTokens: sum(a.CachedTokens, b.CachedTokens), EmbeddingTokens: sum(a.EmbeddingTokens, b.EmbeddingTokens),
	}
}

// sum adds b, ignoring a negative count and saturating, since a tenant's own provider may report anything.
func sum(a, b int64) int64 { return a + min(max(b, 0), math.MaxInt64-a) }

// A meter counts usage in memory, and stores it in the background.
type meter struct {
	registry *Registry
	history  *store.Table[dayUsage] // has every day, for reports
	recent   *store.Table[dayUsage] // has the last two days again, mirrored, for quotas
	close    func() error

	mu       sync.Mutex
	counters map[tenantDay]counter
}

func openMeter(ctx context.Context, s *store.Store, r *Registry) (m *meter, err error) {
	m = &meter{registry: r, counters: map[tenantDay]counter{}}
	if m.history, err = store.OpenTable[dayUsage](ctx, s, "USAGE", store.TableOptions{}); err != nil {
		return nil, err
	}
	if m.recent, err = store.OpenTable[dayUsage](ctx, s, "RECENT_USAGE", store.TableOptions{TTL: 2 * oneDay, Mirror: true}); err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	running.Go(func() { m.run(ctx) })
	m.close = sync.OnceValue(func() error {
		stop()
		running.Wait()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeTimeout)
		defer cancel()
		return m.flush(ctx)
	})
	return m, nil
}

func (m *meter) run(ctx context.Context) {
	ticker := time.NewTicker(flushInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			_ = m.flush(ctx) // the next flush retries what this one couldn't store
		case <-ctx.Done():
			return
		}
	}
}

func (m *meter) count(td tenantDay, used apitypes.Usage) {
	m.mu.Lock()
	defer m.mu.Unlock()
	t, ok := m.counters[td]
	if !ok {
		t.id = id.New()
	}
	t.used = add(t.used, used)
	m.counters[td] = t
}

func (m *meter) own(td tenantDay) counter {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.counters[td]
}

// ownDays returns a tenant's counters by day.
func (m *meter) ownDays(tenant string) map[string]counter {
	m.mu.Lock()
	defer m.mu.Unlock()
	days := map[string]counter{}
	for td, t := range m.counters {
		if td.tenant == tenant {
			days[td.day] = t
		}
	}
	return days
}

// flush stores the counters that have grown, and drops those of past days and deleted tenants.
func (m *meter) flush(ctx context.Context) (failed error) {
	today := dayOf(m.registry.now())
	m.mu.Lock()
	maps.DeleteFunc(m.counters, func(td tenantDay, t counter) bool { return td.day != today && t.used == t.stored })
	grown := maps.Clone(m.counters)
	m.mu.Unlock()
	maps.DeleteFunc(grown, func(_ tenantDay, t counter) bool { return t.used == t.stored })

	for td, t := range grown {
		err := m.store(ctx, td, t)
		m.mu.Lock()
		switch {
		case err == nil:
			t.used, t.stored = m.counters[td].used, t.used
			m.counters[td] = t
		case errors.Is(err, fault.NotFound):
			delete(m.counters, td)
		default:
			failed = fmt.Errorf("store the tenants' usage: %w", err)
		}
		m.mu.Unlock()
	}
	return failed
}

func (m *meter) store(ctx context.Context, td tenantDay, t counter) error {
	enter := func(d *dayUsage) error {
		if *d == nil {
			*d = dayUsage{}
		}
		(*d)[t.id] = t.used
		return nil
	}
	if err := upsert(ctx, m.registry, m.history, td.tenant, td.day, enter); err != nil {
		return err
	}
	return upsert(ctx, m.registry, m.recent, td.tenant, td.day, enter)
}

func (m *meter) purge(ctx context.Context, tenant string) error {
	return errors.Join(m.history.DeletePrefix(ctx, tenant+"."), m.recent.DeletePrefix(ctx, tenant+"."))
}
