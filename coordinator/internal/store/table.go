package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/internal/fault"
)

// parallelDeletes bounds the requests that one DeletePrefix has open.
const parallelDeletes = 8

// errKeep tells DeleteIf that there is nothing to do.
var errKeep = errors.New("nothing to delete")

// An Entry is a key's value. Revisions grow with every write to a table.
type Entry[T any] struct {
	Key      string
	Value    T
	Revision uint64
}

// TableOptions describe a table.
type TableOptions struct {
	// TTL, unless it is zero, deletes a key that has not been written for so long.
	TTL time.Duration

	// Mirror keeps the whole table in memory, for Cached, List and Watch.
	Mirror bool
}

// A Table maps keys to values that are kept as JSON. A key is tokens of letters,
// digits and "-_/=", with dots between them. It is safe for concurrent use.
//
// An operation is tried until its context ends, or for 20 seconds. Then it is
// [fault.Unavailable], and a write may or may not have taken effect.
type Table[T any] struct {
	bucket bucket
	mirror *mirror[T] // nil without TableOptions.Mirror
}

// OpenTable returns the table in the bucket BERTH_NAME, which it makes if there
// is none. Its mirror, if it has one, has caught up by then.
func OpenTable[T any](ctx context.Context, s *Store, name string, opts TableOptions) (*Table[T], error) {
	name = strings.ToUpper(name)
	stream, err := s.OpenStream(ctx, bucketConfig(name, opts, s.timing))
	if err != nil {
		return nil, err
	}
	t := &Table[T]{bucket: newBucket(s, name, stream)}
	if opts.Mirror {
		t.mirror = newMirror[T]()
		if err := startWatcher(ctx, s, t.bucket, t.mirror); err != nil {
			return nil, err
		}
	}
	return t, nil
}

// Cached returns a key's entry from the mirror, which holds what this table has
// written or read immediately, and others' writes soon after. The value is read-only.
func (t *Table[T]) Cached(key string) (Entry[T], bool) { return t.mirror.get(key) }

// List returns the mirror's entries whose keys start with prefix, sorted by key.
// The values are read-only.
func (t *Table[T]) List(prefix string) []Entry[T] { return t.mirror.list(prefix) }

// Watch calls changed after each change to the mirror, a deletion included. It
// is called without locks, from any goroutine, and must not block. A call may
// still be under way when stop returns.
func (t *Table[T]) Watch(changed func(key string)) (stop func()) { return t.mirror.listen(changed) }

// Get returns a key's entry from the leader, or [fault.NotFound].
func (t *Table[T]) Get(ctx context.Context, key string) (Entry[T], error) {
	if !validKey(key) {
		return Entry[T]{}, t.notFound(key)
	}
	r, err := t.read(ctx, key)
	if err != nil {
		return Entry[T]{}, err
	}
	return t.decode(key, r)
}

// Keys returns the leader's keys under prefix, which ends with a dot, in order.
// It may include some that were deleted lately.
func (t *Table[T]) Keys(ctx context.Context, prefix string) ([]string, error) {
	if tokens, ok := strings.CutSuffix(prefix, "."); !ok || !validKey(tokens) {
		return nil, fault.Invalid.Errorf("%.80q can't be a prefix in %s", prefix, t.bucket.name)
	}
	return t.bucket.keys(ctx, prefix)
}

// Create adds a key. It is [fault.Conflict] if the key has a value.
func (t *Table[T]) Create(ctx context.Context, key string, value T) (Entry[T], error) {
	if !validKey(key) {
		return Entry[T]{}, fault.Invalid.Errorf("%.80q can't be a key in %s", key, t.bucket.name)
	}
	r, err := t.write(ctx, key, func(old record) ([]byte, error) {
		if old.exists() {
			return nil, fault.Conflict.Errorf("%s already has %s", t.bucket.name, key)
		}
		return json.Marshal(&value)
	})
	if err != nil {
		return Entry[T]{}, err
	}
	return t.decode(key, r)
}

// Update changes a key's value, or is [fault.NotFound]. change gets a private
// copy, and runs again if that was out of date. Its error is returned as it is,
// but only if change was given the leader's value, not a cached one.
func (t *Table[T]) Update(ctx context.Context, key string, change func(*T) error) (Entry[T], error) {
	if !validKey(key) {
		return Entry[T]{}, t.notFound(key)
	}
	r, err := t.write(ctx, key, func(old record) ([]byte, error) {
		entry, err := t.decode(key, old)
		if err == nil {
			err = change(&entry.Value)
		}
		if err != nil {
			return nil, err
		}
		return json.Marshal(&entry.Value)
	})
	if err != nil {
		return Entry[T]{}, err
	}
	return t.decode(key, r)
}

// Delete removes a key. An unknown one is no error.
func (t *Table[T]) Delete(ctx context.Context, key string) error { return t.DeleteIf(ctx, key, nil) }

// DeleteIf removes a key if condition, which may run several times, is true of its
// value. A nil condition is always true.
func (t *Table[T]) DeleteIf(ctx context.Context, key string, condition func(T) bool) error {
	if !validKey(key) {
		return nil
	}
	_, err := t.write(ctx, key, func(old record) ([]byte, error) {
		if !old.exists() {
			return nil, errKeep
		} else if condition == nil {
			return nil, nil
		}
		entry, err := t.decode(key, old)
		if err == nil && !condition(entry.Value) {
			err = errKeep
		}
		return nil, err
	})
	if errors.Is(err, errKeep) {
		return nil
	}
	return err
}

// DeletePrefix removes the keys under prefix, which ends with a dot.
func (t *Table[T]) DeletePrefix(ctx context.Context, prefix string) error {
	keys, err := t.Keys(ctx, prefix)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelDeletes)
	for _, key := range keys {
		group.Go(func() error { return t.Delete(ctx, key) })
	}
	return group.Wait()
}

// write is the compare-and-set loop. next returns the data to follow a record,
// or nil to delete it. The first record is only a guess, so its errors don't count.
func (t *Table[T]) write(ctx context.Context, key string, next func(old record) ([]byte, error)) (record, error) {
	ctx, cancel := context.WithTimeout(ctx, t.bucket.timing.operation)
	defer cancel()
	old := t.mirror.guess(key)
	for round := 0; ; round++ {
		data, err := next(old)
		if err != nil && round > 0 {
			return record{}, err
		} else if err == nil {
			written, err := t.bucket.swap(ctx, key, old, data)
			if err == nil {
				t.mirror.apply(key, written)
				return written, nil
			} else if !errors.Is(err, errStale) {
				return record{}, err
			}
		}
		if round > 0 {
			pause(ctx, round) // lets a competing writer finish
		}
		if old, err = t.read(ctx, key); err != nil {
			return record{}, err
		}
	}
}

func (t *Table[T]) read(ctx context.Context, key string) (record, error) {
	r, err := t.bucket.read(ctx, key)
	if err == nil {
		t.mirror.apply(key, r)
	}
	return r, err
}

func (t *Table[T]) decode(key string, r record) (Entry[T], error) {
	if !r.exists() {
		return Entry[T]{}, t.notFound(key)
	}
	entry := Entry[T]{Key: key, Revision: r.revision}
	if err := json.Unmarshal(r.data, &entry.Value); err != nil {
		return entry, fmt.Errorf("decode %s in %s: %w", key, t.bucket.name, err)
	}
	return entry, nil
}

func (t *Table[T]) notFound(key string) error {
	return fault.NotFound.Errorf("%s has no %.80q", t.bucket.name, key)
}
