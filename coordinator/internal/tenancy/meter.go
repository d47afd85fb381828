package tenancy

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"sync"
	"time"

	"github.com/berth/berth/coordinator/internal/apitypes"
	"github.com/berth/berth/coordinator/internal/store"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/id"
)

const (
	flushInterval = time.Second
	closeTimeout  = 5 * time.Second
)

// An account is one tenant's day.
type account struct{ tenant, day string }

func (a account) key() string { return a.tenant + "." + a.day }

// A tally is all that one process has counted for an account.
type tally struct {
	id           string
	used, stored apitypes.Usage
}

// A ledger is an account as it is stored: its tallies, by id. Since each has one
// writer, who writes its total, a write that is repeated counts once.
type ledger map[string]apitypes.Usage

// total takes own in place of its stored copy, which may be behind.
func (l ledger) total(own tally) apitypes.Usage {
	total := own.used
	for id, used := range l {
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

// sum never goes down, whatever count a tenant's own provider reports as b.
func sum(a, b int64) int64 { return a + min(max(b, 0), math.MaxInt64-a) }

// A meter counts usage in memory, and stores it in the background.
type meter struct {
	registry *Registry
	history  *store.Table[ledger] // every day's, for reports
	recent   *store.Table[ledger] // the last days' again, mirrored, for quotas
	close    func() error

	mu      sync.Mutex
	tallies map[account]tally
}

func openMeter(ctx context.Context, s *store.Store, r *Registry) (m *meter, err error) {
	m = &meter{registry: r, tallies: map[account]tally{}}
	if m.history, err = store.OpenTable[ledger](ctx, s, "USAGE", store.TableOptions{}); err != nil {
		return nil, err
	}
	if m.recent, err = store.OpenTable[ledger](ctx, s, "RECENT_USAGE", store.TableOptions{TTL: 2 * oneDay, Mirror: true}); err != nil {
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
			_ = m.flush(ctx) // what it couldn't store is left for the next
		case <-ctx.Done():
			return
		}
	}
}

func (m *meter) count(a account, used apitypes.Usage) {
	m.mu.Lock()
	defer m.mu.Unlock()
	t, ok := m.tallies[a]
	if !ok {
		t.id = id.New()
	}
	t.used = add(t.used, used)
	m.tallies[a] = t
}

func (m *meter) own(a account) tally {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.tallies[a]
}

// ownDays returns a tenant's tallies by day.
func (m *meter) ownDays(tenant string) map[string]tally {
	m.mu.Lock()
	defer m.mu.Unlock()
	days := map[string]tally{}
	for a, t := range m.tallies {
		if a.tenant == tenant {
			days[a.day] = t
		}
	}
	return days
}

// flush stores the tallies that have grown, and drops those of past days and deleted tenants.
func (m *meter) flush(ctx context.Context) (failed error) {
	today := dayOf(m.registry.now())
	m.mu.Lock()
	maps.DeleteFunc(m.tallies, func(a account, t tally) bool { return a.day != today && t.used == t.stored })
	grown := maps.Clone(m.tallies)
	m.mu.Unlock()
	maps.DeleteFunc(grown, func(_ account, t tally) bool { return t.used == t.stored })

	for a, t := range grown {
		err := m.store(ctx, a, t)
		m.mu.Lock()
		switch {
		case err == nil:
			t.used, t.stored = m.tallies[a].used, t.used
			m.tallies[a] = t
		case errors.Is(err, fault.NotFound):
			delete(m.tallies, a)
		default:
			failed = fmt.Errorf("store the tenants' usage: %w", err)
		}
		m.mu.Unlock()
	}
	return failed
}

func (m *meter) store(ctx context.Context, a account, t tally) error {
	enter := func(l *ledger) error {
		if *l == nil {
			*l = ledger{}
		}
		(*l)[t.id] = t.used
		return nil
	}
	if err := upsert(ctx, m.registry, m.history, a.tenant, a.day, enter); err != nil {
		return err
	}
	return upsert(ctx, m.registry, m.recent, a.tenant, a.day, enter)
}

func (m *meter) purge(ctx context.Context, tenant string) error {
	return errors.Join(m.history.DeletePrefix(ctx, tenant+"."), m.recent.DeletePrefix(ctx, tenant+"."))
}
