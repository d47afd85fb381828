package tenancy

import (
	"math"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/berth/berth/coordinator/internal/apitypes"
	"github.com/berth/berth/internal/fault"
)

func (c coordinator) report(tb testing.TB, t Tenant, from, to time.Time) apitypes.UsageReport {
	tb.Helper()
	report, err := c.Usage(tb.Context(), t.ID, from, to)
	must(tb, err)
	return report
}

func TestUsageAddsUpOverCoordinatorsAndDays(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	all := []coordinator{s.start(usual), s.start(usual), s.start(usual).withStaleCache()}
	acme, _ := all[0].add(t, "acme", settings{})
	idle, _ := all[0].add(t, "idle", settings{})
	times := func(n int64) apitypes.Usage {
		return apitypes.Usage{Tasks: n, Scripts: 2 * n, ScriptMS: 3 * n, InputTokens: 4 * n, OutputTokens: 5 * n, CachedTokens: 6 * n}
	}
	var counting sync.WaitGroup
	for _, c := range slices.Concat(all, all) {
		counting.Go(func() {
			for range 50 {
				c.Count(acme.ID, times(1))
			}
		})
	}
	counting.Wait()
	var open time.Time
	first := *s.now.Load()
	eventually(t, "each sees the others' counts", func() bool {
		return !slices.ContainsFunc(all, func(c coordinator) bool { return c.report(t, acme, open, open).Total != times(300) })
	})

	// What was written without an answer is written again, and counts once.
	a := tenantDay{acme.ID, dayOf(first)}
	must(t, all[0].meter.store(t.Context(), a, all[0].meter.own(a)))
	all[0].Count(acme.ID, times(1))
	second := time.Date(2031, 3, 9, 20, 0, 0, 0, time.FixedZone("still the 9th", -5*60*60))
	s.now.Store(&second)
	all[0].Count(acme.ID, times(7))
	if got := all[0].report(t, acme, open, open).Total; got != times(308) {
		t.Errorf("at once, the total is %+v", got)
	}
	must(t, all[0].Close())

	c := s.start(usual)
	days := []apitypes.DayUsage{{Day: "2031-03-09", Usage: times(301)}, {Day: "2031-03-10", Usage: times(7)}}
	for _, tc := range []struct {
		from, to time.Time
		days     []apitypes.DayUsage
		total    int64
	}{
		{open, open, days, 308}, {first, second, days, 308}, {open, first, days[:1], 301}, {second, open, days[1:], 7}, {second, first, nil, 0},
	} {
		if got := c.report(t, acme, tc.from, tc.to); !slices.Equal(got.Days, tc.days) || got.Total != times(tc.total) {
			t.Errorf("from %v to %v: %+v", tc.from, tc.to, got)
		}
	}
	if got := c.report(t, idle, open, open); got.Days == nil || len(got.Days) > 0 {
		t.Errorf("another tenant has %#v", got)
	}
}

func TestTokenQuota(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	c, other := s.start(usual), s.start(usual)
	acme, _ := c.add(t, "acme", settings{MaxTokens: 100})
	c.Count(acme.ID, apitypes.Usage{InputTokens: 60, OutputTokens: 39, CachedTokens: 50})
	must(t, c.CheckTokens(acme))
	c.Count(acme.ID, apitypes.Usage{OutputTokens: 1})
	err := c.CheckTokens(acme)
	refused(t, err, fault.Exhausted, "max_tokens is 100")
	if err != nil && fault.From(err).RetryAfter != 6*time.Hour {
		t.Errorf("retry after %v", fault.From(err).RetryAfter)
	}
	eventually(t, "another coordinator refuses too", func() bool { return other.CheckTokens(acme) != nil })
	refused(t, s.start(usual).CheckTokens(acme), fault.Exhausted, "used 100")
	must(t, c.CheckTokens(Tenant{ID: acme.ID}))

	for _, absurd := range []int64{-1000, math.MaxInt64, math.MaxInt64} {
		c.Count(acme.ID, apitypes.Usage{InputTokens: absurd})
		refused(t, c.CheckTokens(acme), fault.Exhausted, "max_tokens")
	}
	s.now.Store(new(s.now.Load().Add(6 * time.Hour)))
	must(t, c.CheckTokens(acme))
}
