package hosting

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/proptest"
)

// The record may lag the log by any amount, as it does after a crash.
func TestMailIsDeliveredOnceAndInOrder(t *testing.T) {
	proptest.Check(t, func(r *rapid.T) {
		var m mail
		var posted, logged []string
		deliver := func() bool {
			text, ok := m.next(len(logged))
			if ok {
				logged = append(logged, text)
			}
			return ok
		}
		for i, step := range rapid.SliceOfN(rapid.IntRange(0, 4), 0, 60).Draw(r, "steps") {
			switch text := strconv.Itoa(i); step {
			case 0:
				if err := m.post(text, text); err != nil || !m.has(text) {
					r.Fatalf("post: %v", err)
				}
				posted = append(posted, text)
			case 1:
				if deliver() && m.Cancel != 0 && len(logged) > m.Cancel {
					r.Fatalf("a cancelled task got message %d, which came after its cancel", len(logged))
				}
			case 2:
				m.drop(len(logged))
			case 3:
				m.cancel()
			case 4:
				m.settle(len(logged))
			}
		}
		for m.settle(len(logged)); deliver(); {
			m.settle(len(logged))
		}
		if !slices.Equal(logged, posted) || len(m.Waiting) > 0 || m.Cancel != 0 {
			r.Fatalf("posted %q, logged %q, left %+v", posted, logged, m)
		}
	})
}

func TestMailFitsInARecord(t *testing.T) {
	var m mail
	if err := m.post(strings.Repeat("<", maxMail/2), ""); !errors.Is(err, fault.TooLarge) {
		t.Errorf("a message that grows as JSON got %v", err)
	}
	half := strings.Repeat("x", maxMail/2)
	if err := errors.Join(m.post(half, ""), m.post(half, "")); !errors.Is(err, fault.Exhausted) || len(m.Waiting) != 1 {
		t.Errorf("two halves got %v, and %d wait", err, len(m.Waiting))
	}
}
