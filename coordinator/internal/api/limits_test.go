package api

import (
	"errors"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/proptest"
	"github.com/berth/berth/internal/size"
)

func TestOneCallersLoadIsBounded(t *testing.T) {
	l := newLimits(size.MiB)
	take := func(owner string) *slot {
		t.Helper()
		s, err := l.acquire(owner, 0, requests)
		if err != nil {
			t.Fatal(err)
		}
		return s
	}
	var slots []*slot
	for range maxOpen {
		slots = append(slots, take("busy"))
	}
	if _, err := l.acquire("busy", 0, requests); !errors.Is(err, fault.Exhausted) {
		t.Errorf("one request too many gave %v", err)
	}

	err := errors.Join(slots[0].charge(size.MiB), slots[1].charge(size.KiB), take("other").charge(size.MiB))
	if err != nil {
		t.Fatal(err)
	}
	if err := slots[2].charge(size.MiB / 2); !errors.Is(err, fault.Exhausted) {
		t.Errorf("one large body too many gave %v", err)
	}
	slots[0].release()
	if err := take("busy").charge(size.MiB / 2); err != nil {
		t.Errorf("after a release: %v", err)
	}
}

// Whenever requests come, no more pass than the rate allows, and one that waits
// as long as it is told to passes.
func TestRate(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		maxRate := rapid.Float64Range(0.01, 50).Draw(t, "rate")
		gaps := rapid.SliceOf(rapid.Int64Range(0, int64(time.Second))).Draw(t, "gaps")
		var ld load
		start := time.Unix(0, 0)
		now := start
		for passed, gap := range gaps {
			now = now.Add(time.Duration(gap))
			if wait := ld.spend(now, maxRate); wait > 0 {
				now = now.Add(wait + time.Microsecond)
				if ld.spend(now, maxRate) > 0 {
					t.Fatalf("a wait of %s was not enough", wait)
				}
			}
			if allowed := maxRate*(now.Sub(start).Seconds()+1) + 1; float64(passed+1) > allowed {
				t.Fatalf("%d requests passed in %s", passed+1, now.Sub(start))
			}
		}
	})
}
