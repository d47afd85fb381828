package bus_test

import (
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"pgregory.net/rapid"

	"github.com/berth/berth/bus"
	"github.com/berth/berth/bus/embedded"
	"github.com/berth/berth/internal/proptest"
)

const sandbox bus.SandboxID = "box"

// pair returns a coordinator's link, and a function that gives the next job
// that reaches the runner's.
func pair(t *testing.T) (*nats.Conn, *bus.Link[bus.Down], func() bus.Job) {
	t.Helper()
	store, err := embedded.OpenStore(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { store.Close() })
	conn, err := store.Connect()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(conn.Close)

	jobs := make(chan bus.Job, 16)
	_, err = bus.LinkToCoordinator(conn, sandbox, func(d bus.Down) { jobs <- *d.Run })
	link, err2 := bus.LinkToRunner(conn, sandbox, func(bus.Up) {})
	if err := errors.Join(err, err2); err != nil {
		t.Fatal(err)
	}
	return conn, link, func() bus.Job {
		select {
		case job := <-jobs:
			return job
		case <-time.After(time.Minute):
			t.Fatal("no message came")
			return bus.Job{}
		}
	}
}

func TestLinkKeepsConcurrentLargeMessagesWhole(t *testing.T) {
	_, link, next := pair(t)
	ids := []string{"a", "é", "<", "\x00"}
	var senders sync.WaitGroup
	for _, id := range ids {
		senders.Go(func() {
			if err := link.Send(bus.Down{Run: &bus.Job{ID: id, Script: strings.Repeat(id, 1_100_000)}}); err != nil {
				t.Error(err)
			}
		})
	}
	senders.Wait()
	for range ids {
		if job := next(); job.Script != strings.Repeat(job.ID, 1_100_000) {
			t.Errorf("the script of %q changed on the way", job.ID)
		}
	}
}

func TestLinkRefusesWhatItCannotCarry(t *testing.T) {
	_, link, _ := pair(t)
	if err := link.Send(bus.Down{Cancel: strings.Repeat("x", 33<<20)}); !errors.Is(err, bus.ErrTooLarge) {
		t.Errorf("got %v", err)
	}
}

func TestLinkDropsAMessageThatMissesAChunk(t *testing.T) {
	conn, link, next := pair(t)
	chunks := []string{"\x00\x03" + `{"run":{"id":"split","script":"a`, "\x01\x03b", "\x02\x03" + `c"}}`}
	proptest.Check(t, func(t *rapid.T) {
		junk := []string{"", "\x00", "\x00\x00", "\x05\x03x", "\x00\xffx", "\x00\x01not JSON"}
		for _, chunk := range rapid.SliceOfN(rapid.SampledFrom(append(junk, append(chunks, chunks...)...)), 0, 12).Draw(t, "chunks") {
			if err := conn.Publish(sandbox.Down(), []byte(chunk)); err != nil {
				t.Fatal(err)
			}
		}
		if err := link.Send(bus.Down{Run: &bus.Job{ID: "last"}}); err != nil {
			t.Fatal(err)
		}
		for job := next(); job.ID != "last"; job = next() {
			if job.Script != "abc" {
				t.Fatalf("a damaged script arrived: %q", job.Script)
			}
		}
	})
}

func TestLimitsValidate(t *testing.T) {
	if err := (bus.Limits{}).Validate(); err != nil {
		t.Errorf("the defaults are refused: %v", err)
	}
	for want, limits := range map[string]bus.Limits{
		"--result-limit must be between 2 KiB and 4 MiB": {Result: 10},
		"--script-limit": {Script: 1 << 30},
		"--live-limit":   {Live: -1},
		"negative":       {ScriptTime: -time.Second},
	} {
		if err := limits.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
