package eventlog

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/bus/embedded"
	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/internal/size"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// connect serves the store in dir until the test ends.
func connect(t *testing.T, dir string) *nats.Conn {
	t.Helper()
	store, err := embedded.OpenStore(dir)
	must(t, err)
	t.Cleanup(func() { must(t, store.Close()) })
	conn, err := store.Connect()
	must(t, err)
	t.Cleanup(conn.Close)
	return conn
}

func open(t *testing.T, conn *nats.Conn, session string) *Log {
	t.Helper()
	log, err := Open(t.Context(), conn, session)
	must(t, err)
	return log
}

func message(text string) coordinator.Event {
	return &coordinator.UserMessage{Header: coordinator.Header{Type: "user.message"}, Text: text}
}

func wantTexts(t *testing.T, log *Log, want ...string) {
	t.Helper()
	var got []string
	for event, err := range log.Events(t.Context()) {
		must(t, err)
		got = append(got, event.(*coordinator.UserMessage).Text)
	}
	if !slices.Equal(got, want) {
		t.Errorf("the log has %.20q, want %.20q", got, want)
	}
}

func TestEventsOfAnySizeOutliveTheServer(t *testing.T) {
	const envelope = len(`{"type":"user.message","time":"0001-01-01T00:00:00Z","agent":0,"text":""}`)
	texts := []string{"", strings.Repeat("é", size.MiB+1), "small"}
	for _, n := range []int{partSize - 1, partSize, partSize + 1} {
		texts = append(texts, strings.Repeat("x", n-envelope))
	}
	dir := t.TempDir()
	t.Run("write", func(t *testing.T) {
		log := open(t, connect(t, dir), "s")
		for _, text := range texts {
			must(t, log.Append(t.Context(), message(text)))
		}
	})
	wantTexts(t, open(t, connect(t, dir), "s"), texts...)
}

func TestTornEventIsPassedOver(t *testing.T) {
	conn := connect(t, t.TempDir())
	log := open(t, conn, "s")
	must(t, log.Append(t.Context(), message("before")))
	for _, part := range []string{"1/3", "2/3"} {
		_, err := log.js.PublishMsg(t.Context(), &nats.Msg{Subject: log.subject, Data: []byte(`{"type":"us`), Header: nats.Header{partHeader: {part}}})
		must(t, err)
	}

	log = open(t, conn, "s")
	wantTexts(t, log, "before")
	large := strings.Repeat("x", size.MiB)
	must(t, log.Append(t.Context(), message(large)))
	wantTexts(t, log, "before", large)
}

func TestStaleWriterIsFenced(t *testing.T) {
	conn := connect(t, t.TempDir())
	stale, owner, other := open(t, conn, "s"), open(t, conn, "s"), open(t, conn, "other")
	for range 2 {
		must(t, owner.Append(t.Context(), message("owner")))
		must(t, other.Append(t.Context(), message("other")))
		if err := stale.Append(t.Context(), message("stale")); !errors.Is(err, ErrFenced) {
			t.Errorf("the stale writer got %v, want ErrFenced", err)
		}
	}
	wantTexts(t, owner, "owner", "owner")
	wantTexts(t, other, "other", "other")
}
