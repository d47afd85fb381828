package relay_test

import (
	"bytes"
	"path/filepath"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"go.uber.org/goleak"

	"github.com/berth/berth/bus/embedded"
	"github.com/berth/berth/internal/protocol"
	"github.com/berth/berth/internal/size"
	"github.com/berth/berth/internal/unixsock"
	"github.com/berth/berth/sandbox/internal/relay"
)

const timeout = time.Minute

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// newNode returns what the relays of one node share.
func newNode(t *testing.T) relay.Config {
	t.Helper()
	store, gate := must(embedded.OpenStore(t.TempDir())), must(relay.OpenGate())
	main := must(store.Connect())
	t.Cleanup(func() { main.Close(); gate.Close(); check(store.Close()) })
	return relay.Config{Main: main, Gate: gate}
}

func open(t *testing.T, cfg relay.Config, bound protocol.SandboxID) *relay.Relay {
	t.Helper()
	r := must(relay.Open(cfg))
	t.Cleanup(r.Close)
	check(r.Bind(bound))
	return r
}

// dial connects as a runner does.
func dial(t *testing.T, cfg relay.Config, token string, opts ...nats.Option) (*nats.Conn, error) {
	t.Helper()
	socket := unixsock.Dialer(filepath.Join(cfg.Dir, filepath.Base(protocol.SocketPath)))
	conn, err := nats.Connect("", append(opts, nats.SetCustomDialer(socket), nats.SkipHostLookup(), nats.Token(token))...)
	if err == nil {
		t.Cleanup(conn.Close)
	}
	return conn, err
}

func TestOnlyTheFirstTokenIsAdmitted(t *testing.T) {
	cfg := newNode(t)
	cfg.ID, cfg.Dir = "gate", t.TempDir()
	r := open(t, cfg, "main")
	must(dial(t, cfg, "runner")).Close()
	cfg.Pin = r.Pin()
	r.Close()

	r = open(t, cfg, "main")
	for _, token := range []string{"command", "", cfg.Pin} {
		if _, err := dial(t, cfg, token); err == nil {
			t.Errorf("the token %q was admitted", token)
		}
	}
	retry := []nats.Option{nats.RetryOnFailedConnect(true), nats.ReconnectWait(10 * time.Millisecond), nats.MaxReconnects(-1)}
	check(must(dial(t, cfg, "runner", retry...)).Publish(cfg.ID.Up(), nil))
	select {
	case <-r.Greeted():
	case <-time.After(timeout):
		t.Error("the runner was not admitted")
	}
}

func TestAFloodHoldsUpNoOtherSandbox(t *testing.T) {
	loud := newNode(t)
	quiet, main := loud, loud.Main
	loud.ID, loud.Dir, quiet.ID, quiet.Dir = "loud", t.TempDir(), "quiet", t.TempDir()
	flooded := open(t, loud, loud.ID)
	open(t, quiet, quiet.ID)

	// The loud one sends without end, and is sent far more than it reads.
	flooder := must(dial(t, loud, "", nats.NoReconnect(), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})))
	check(must(flooder.SubscribeSync(loud.ID.Down())).SetPendingLimits(1, size.MiB))
	check(flooder.Flush())
	noise := must(main.SubscribeSync(loud.ID.Up()))
	var flood sync.WaitGroup
	defer flood.Wait()
	defer flooded.Close()
	flood.Go(func() {
		for flooder.Publish(loud.ID.Up(), []byte("y")) == nil {
			continue
		}
	})
	must(noise.NextMsg(timeout))

	echo := must(dial(t, quiet, ""))
	must(echo.Subscribe(quiet.ID.Down(), func(m *nats.Msg) { check(echo.Publish(quiet.ID.Up(), m.Data)) }))
	check(echo.Flush())
	answers := must(main.SubscribeSync(quiet.ID.Up()))
	bulk := bytes.Repeat([]byte("x"), 256*size.KiB)
	for i := range 10 {
		check(main.Publish(loud.ID.Down(), bulk))
		check(main.Publish(quiet.ID.Down(), []byte(strconv.Itoa(i))))
		if got := must(answers.NextMsg(timeout)).Data; string(got) != strconv.Itoa(i) {
			t.Fatalf("answer %d is %q", i, got)
		}
	}
}
