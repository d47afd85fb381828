// Package projectcache keeps the build and download caches that last from one
// local session of a project to the next, and that no other project sees.
//
// A cache has two parts. Sandboxes write to one, so the host treats it as
// hostile. The other is read-only to them, and holds those of the host's own
// downloads that the project may have.
package projectcache

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sys/unix"

	"github.com/berth/berth/sandbox/internal/disk"
)

const (
	lockRetry = 20 * time.Millisecond

	// A cache of more than fewFiles is counted only once in measureSpacing times
	// as long as that takes, so that short sessions stay short.
	fewFiles       = 2000
	measureSpacing = 200
)

// ErrInUse reports a cache that a session has open.
var ErrInUse = errors.New("a running session uses it")

// A Store is the folder that holds all of a user's caches.
type Store string

// StoreIn returns the store in a data directory.
func StoreIn(dataDir string) Store { return Store(filepath.Join(dataDir, "caches")) }

// An Entry describes one cache.
type Entry struct {
	Project   string    `json:"project"`
	Toolchain string    `json:"toolchain"` // an image's name, or "host"
	Used      time.Time `json:"used"`

	Bytes int64 `json:"bytes"`

	// Measured is when Bytes was counted, and Cost is how long that took.
	Measured time.Time     `json:"measured"`
	Cost     time.Duration `json:"cost"`

	// Open is set from when a session opens the cache until it is next measured.
	Open bool `json:"open,omitempty"`

	dir string
}

// A Cache is an entry that a session has open. It is not removed until it is closed.
type Cache struct {
	Entry
	store Store
	lock  *flock.Flock
}

// Open returns the cache of a project, which it makes if there is none. What
// one toolchain has built may not suit another, so each has its own.
func (s Store) Open(ctx context.Context, project, toolchain string) (*Cache, error) {
	// Another repository that later takes this path must not inherit the cache.
	var stat unix.Statx_t
	_ = unix.Statx(unix.AT_FDCWD, project, 0, unix.STATX_BTIME, &stat) // Not every file system keeps the time of birth.
	key := sha256.Sum256(fmt.Appendf(nil, "%q %q %d.%d", project, toolchain, stat.Btime.Sec, stat.Btime.Nsec))

	entry := Entry{Project: project, Toolchain: toolchain, dir: filepath.Join(string(s), fmt.Sprintf("%.12x", key))}
	c := &Cache{Entry: entry, store: s, lock: entry.newLock()}
	err := os.MkdirAll(string(s), 0o700)
	if err == nil {
		_, err = c.lock.TryRLockContext(ctx, lockRetry)
	}
	if err == nil {
		earlier, _ := readEntry(c.dir)
		c.Bytes, c.Measured, c.Cost = earlier.Bytes, earlier.Measured, earlier.Cost
		c.Used, c.Open = time.Now().UTC(), true
		err = errors.Join(os.MkdirAll(c.Writable(), 0o755), makeReadable(c.Downloads()), c.save())
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("open the project's cache: %w", err), c.lock.Close())
	}
	return c, nil
}

// Writable returns the folder that sandboxes write to.
func (e Entry) Writable() string { return filepath.Join(e.dir, "writable") }

// Downloads returns the folder that sandboxes read at [DownloadsDir].
func (e Entry) Downloads() string { return filepath.Join(e.dir, "downloads") }

// newLock returns the lock that sessions share, and that a removal takes alone.
// Its file is never removed, so all who lock it lock the same one.
func (e Entry) newLock() *flock.Flock { return flock.New(e.dir + ".lock") }

func entryFile(dir string) string { return filepath.Join(dir, "cache.json") }

func readEntry(dir string) (Entry, error) {
	entry := Entry{dir: dir}
	data, err := os.ReadFile(entryFile(dir))
	if err == nil {
		err = json.Unmarshal(data, &entry)
	}
	return entry, err
}

func (e Entry) save() error {
	data, err := json.Marshal(e)
	if err != nil {
		return err
	}
	return os.WriteFile(entryFile(e.dir), data, 0o600)
}

// measure brings the entry's size up to date. A download that is a second name
// for one of the host's files takes no room.
func (e *Entry) measure(ctx context.Context) error {
	start := time.Now()
	if start.Sub(e.Measured) < measureSpacing*e.Cost {
		return e.save() // Open stays set, so that a later session measures it.
	}
	used, err := disk.Measure(ctx, e.Writable(), math.MaxInt64)
	e.Bytes, e.Open = used.Bytes, false
	_ = filepath.WalkDir(e.Downloads(), func(path string, _ fs.DirEntry, _ error) error {
		used.Files++
		var stat syscall.Stat_t
		if syscall.Lstat(path, &stat) == nil && stat.Nlink == 1 {
			e.Bytes += stat.Size
		}
		return nil
	})
	e.Measured, e.Cost = start.UTC(), time.Since(start)
	if used.Files < fewFiles {
		e.Cost = 0
	}
	return errors.Join(err, e.save())
}

// Close releases the cache. It then removes the caches that were used longest
// ago, this one last, until those left take at most limit bytes or are in use.
func (c *Cache) Close(ctx context.Context, limit int64) error {
	c.Used = time.Now().UTC()
	err := errors.Join(c.measure(ctx), c.lock.Close())
	return errors.Join(err, c.store.trim(ctx, limit))
}

func (s Store) trim(ctx context.Context, limit int64) error {
	entries, err := s.List()
	errs := []error{err}
	var total int64
	for i := range entries {
		if entries[i].Open {
			errs = append(errs, entries[i].ifUnused(func() error { return entries[i].measure(ctx) }))
		}
		total += entries[i].Bytes
	}

	// A cache that is too large by itself goes first, so that no other is removed to make room for it.
	slices.Reverse(entries)
	oversized := slices.DeleteFunc(slices.Clone(entries), func(e Entry) bool { return e.Bytes <= limit })
	for _, entry := range append(oversized, slices.DeleteFunc(entries, func(e Entry) bool { return e.Bytes > limit })...) {
		if total <= limit {
			break
		}
		err := entry.Remove(ctx)
		if err == nil {
			total -= entry.Bytes
		}
		errs = append(errs, err)
	}
	return errors.Join(slices.DeleteFunc(errs, func(err error) bool { return errors.Is(err, ErrInUse) })...)
}

// List returns the caches, the last used first.
func (s Store) List() ([]Entry, error) {
	folders, err := os.ReadDir(string(s))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("list the caches: %w", err)
	}
	var entries []Entry
	for _, folder := range folders {
		if !folder.IsDir() {
			continue
		}
		entry, err := readEntry(filepath.Join(string(s), folder.Name()))
		entry.Open = entry.Open || err != nil // Without a record, it has to be measured.
		entries = append(entries, entry)
	}
	slices.SortFunc(entries, func(a, b Entry) int { return b.Used.Compare(a.Used) })
	return entries, nil
}

// Remove deletes the cache, or returns [ErrInUse].
func (e Entry) Remove(ctx context.Context) error {
	err := e.ifUnused(func() error { return disk.Remove(ctx, e.dir) })
	if err != nil {
		return fmt.Errorf("clear the cache of %s: %w", e.Project, err)
	}
	return nil
}

// ifUnused calls f while no session can open the cache, or returns [ErrInUse].
func (e Entry) ifUnused(f func() error) error {
	lock := e.newLock()
	defer lock.Close()
	switch locked, err := lock.TryLock(); {
	case err != nil:
		return err
	case !locked:
		return ErrInUse
	}
	return f()
}
