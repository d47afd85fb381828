package fsutil

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/expect"
)

func TestSettled(t *testing.T) {
	now := time.Unix(1000, 500e6)
	for name, c := range map[string]struct {
		age  time.Duration
		size int64
		want bool
	}{
		"the same tick":                 {0, 0, false},
		"an earlier tick":               {time.Millisecond, 0, true},
		"the future":                    {-time.Hour, 0, false},
		"a write that may be running":   {time.Second, 1 << 30, false},
		"a write that must have ended":  {time.Minute, 1 << 40, true},
		"whole seconds, the same tick":  {1500 * time.Millisecond, 0, false},
		"whole seconds, an earlier one": {2500 * time.Millisecond, 0, true},
	} {
		stamp := Stamp{Size: c.size, Ctime: unix.NsecToTimespec(now.Add(-c.age).UnixNano())}
		if got := NewCheckpoint(now).Settled(stamp); got != c.want {
			t.Errorf("%s: Settled is %t", name, got)
		}
	}
}

func TestAMappedFileIsNotTrusted(t *testing.T) {
	f, err := os.Create(filepath.Join(t.TempDir(), "file"))
	expect.NoError(t, err)
	defer f.Close()
	var stat unix.Stat_t
	expect.NoError(t, errors.Join(f.Truncate(1), unix.Fstat(int(f.Fd()), &stat)))
	memory, err := unix.Mmap(int(f.Fd()), 0, 1, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	expect.NoError(t, err)
	if NewCheckpoint(Now().Add(time.Hour)).Trusts(StampOf(&stat)) {
		t.Error("a mapped file is trusted")
	}
	expect.NoError(t, unix.Munmap(memory))
}

func TestAwaitTick(t *testing.T) {
	start := time.Now()
	if !AwaitTick(t.Context(), start, time.Minute) || !Now().After(start) {
		t.Error("the next tick did not come")
	}
	if AwaitTick(t.Context(), start.Add(time.Hour), time.Millisecond) {
		t.Error("an hour has passed")
	}
}

func TestReplaceFile(t *testing.T) {
	dir := t.TempDir()
	path := func(name string) string { return filepath.Join(dir, name) }
	expect.NoError(t, errors.Join(
		os.WriteFile(path("target"), []byte("old"), 0o644), os.Symlink("target", path("link")), unix.Mkfifo(path("fifo"), 0o644)))
	expect.NoError(t, ReplaceFile(path("link"), strings.NewReader("new")))
	expect.NoError(t, ReplaceFile(path("fifo"), strings.NewReader("new")))
	broken := io.MultiReader(strings.NewReader("half"), iotest.ErrReader(io.ErrUnexpectedEOF))
	if err := ReplaceFile(path("target"), broken); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("got %v from a reader that fails", err)
	}
	for name, want := range map[string]string{"target": "old", "link": "new", "fifo": "new"} {
		if got, err := os.ReadFile(path(name)); err != nil || string(got) != want {
			t.Errorf("%s holds %q, %v; want %q", name, got, err, want)
		}
	}
	if entries, err := os.ReadDir(dir); err != nil || len(entries) != 3 {
		t.Errorf("the directory holds %v, %v", entries, err)
	}
}
