package tenancy

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/coordinator/internal/apitypes"
	"github.com/berth/berth/internal/fault"
)

const oneDay = 24 * time.Hour

func dayOf(t time.Time) string { return t.UTC().Format(time.DateOnly) }

// Count adds to a tenant's usage of today, without I/O. It shows at once on
// this coordinator, and is stored within a second or so.
func (r *Registry) Count(id string, used apitypes.Usage) {
	if used != (apitypes.Usage{}) {
		r.meter.count(account{tenant: id, day: dayOf(r.now())}, used)
	}
}

// CheckTokens returns [fault.Exhausted] if a tenant has spent today's tokens.
// It does no I/O.
func (r *Registry) CheckTokens(t Tenant) error {
	if t.MaxTokens == 0 {
		return nil
	}
	now := r.now()
	a := account{tenant: t.ID, day: dayOf(now)}
	stored, _ := r.meter.recent.Cached(a.key())
	used := stored.Value.total(r.meter.own(a))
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
	own := r.meter.ownDays(id) // first, because a tally is dropped once it is stored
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
		stored, err := r.meter.history.Get(ctx, account{tenant: id, day: day}.key())
		if err != nil && !errors.Is(err, fault.NotFound) {
			return apitypes.UsageReport{}, err
		}
		if used := stored.Value.total(own[day]); used != (apitypes.Usage{}) {
			report.Days, report.Total = append(report.Days, apitypes.DayUsage{Day: day, Usage: used}), add(report.Total, used)
		}
	}
	return report, nil
}
