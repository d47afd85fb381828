package scheduler

import (
	"context"
	"runtime"
	"slices"
	"testing"
)

// enqueue returns once a request of the tenant's is waiting. The outcome is sent on served.
func enqueue(ctx context.Context, q *Queue, name string, served chan<- string) {
	before := q.Waiting()
	go func() {
		if q.Acquire(ctx, name) != nil {
			served <- "withdrawn"
		} else {
			served <- name
		}
	}()
	for q.Waiting() == before {
		runtime.Gosched()
	}
}

func TestTenantsTakeTurnsHoweverManyOneQueues(t *testing.T) {
	q, served := NewQueue(1), make(chan string)
	q.ForceAcquire("flood")
	for _, name := range []string{"flood", "flood", "flood", "modest", "modest"} {
		enqueue(t.Context(), q, name, served)
	}

	var order []string
	for holder := "flood"; len(order) < 5; order = append(order, holder) {
		q.Release(holder)
		holder = <-served
	}
	if want := []string{"modest", "flood", "modest", "flood", "flood"}; !slices.Equal(order, want) {
		t.Errorf("served %q, want %q", order, want)
	}
}

func TestWithdrawnRequestKeepsNoSlot(t *testing.T) {
	q, served := NewQueue(1), make(chan string)
	q.ForceAcquire("a")
	q.ForceAcquire("a") // one too many
	ctx, cancel := context.WithCancel(t.Context())
	enqueue(ctx, q, "b", served)
	q.Release("a")
	cancel()
	if got := <-served; got != "withdrawn" {
		t.Fatalf("%s got a slot while the queue was full", got)
	}
	q.Release("a")
	if q.Busy() || q.free != 1 {
		t.Errorf("an unused queue has %d slots free and tenants %v", q.free, q.tenants)
	}
}
