package embedded_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/goleak"

	"github.com/berth/berth/bus/embedded"
	"github.com/berth/berth/internal/expect"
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

	client, err := embedded.DialStore(dir)
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	js, err := jetstream.New(client)
	if err == nil {
		_, err = js.AccountInfo(t.Context())
	}
	if err != nil {
		t.Errorf("a client can't use JetStream: %v", err)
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

func TestStoreAcceptsAgainAfterRunningOutOfDescriptors(t *testing.T) {
	dir := t.TempDir()
	store, err := embedded.OpenStore(dir)
	expect.NoError(t, err)
	defer store.Close()
	t.Chdir(dir)
	fd, err := syscall.Socket(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_NONBLOCK, 0)
	expect.NoError(t, err)
	client := os.NewFile(uintptr(fd), "client")
	defer client.Close()
	awaitGreeting := func(timeout time.Duration) error {
		expect.NoError(t, client.SetReadDeadline(time.Now().Add(timeout)))
		_, err := client.Read(make([]byte, 1))
		return err
	}

	var limit syscall.Rlimit
	expect.NoError(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	expect.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Max: limit.Max}))
	connectErr := syscall.Connect(fd, &syscall.SockaddrUnix{Name: "store.sock"})
	exhaustedErr := awaitGreeting(300 * time.Millisecond)
	expect.NoError(t, errors.Join(syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit), connectErr))
	if !errors.Is(exhaustedErr, os.ErrDeadlineExceeded) {
		t.Fatalf("with no descriptor to spare, reading gave %v", exhaustedErr)
	}
	expect.NoError(t, awaitGreeting(time.Minute))
}
