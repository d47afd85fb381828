package embedded_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/goleak"

	"github.com/berth/berth/bus/embedded"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestStoreHasOneHolder(t *testing.T) {
	dir := filepath.Join(t.TempDir(), strings.Repeat("long", 50)) // past the limit of a socket's path
	store, err := embedded.OpenStore(dir)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := embedded.OpenStore(dir); !errors.Is(err, embedded.ErrInUse) {
		t.Errorf("a second open gave %v", err)
	}
	if !embedded.StoreServed(dir) {
		t.Error("the open store is not served")
	}

	guest, err := embedded.DialStore(dir)
	if err != nil {
		t.Fatal(err)
	}
	defer guest.Close()
	js, err := jetstream.New(guest)
	if err == nil {
		_, err = js.AccountInfo(t.Context())
	}
	if err != nil {
		t.Errorf("a guest can't use JetStream: %v", err)
	}

	if err := errors.Join(store.Close(), store.Close()); err != nil {
		t.Fatal(err)
	}
	if embedded.StoreServed(dir) {
		t.Error("the closed store is served")
	}
	lock, err := embedded.LockStore(dir)
	if err != nil {
		t.Fatalf("the closed store is still locked: %v", err)
	}
	lock.Close()
}

func TestStoreThatCannotStartSaysWhyAndUnlocks(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "jetstream"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for range 2 {
		if _, err := embedded.OpenStore(dir); err == nil || !strings.Contains(err.Error(), "not a directory") {
			t.Fatalf("got %v", err)
		}
	}
}
