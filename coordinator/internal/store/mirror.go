package store

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
)

// A mirror is a table in memory. Records reach it from the watcher and from
// this process's reads and writes, in any order, and the newest wins.
type mirror[T any] struct {
	mu         sync.RWMutex
	live       map[string]mirrored[T]
	tombstones map[string]tombstone
	listeners  map[*func(string)]struct{}

	// forgotten is the revision of the newest tombstone that was dropped. The watcher
	// was past it, so an unknown key that is no newer has been deleted.
	forgotten uint64
}

type mirrored[T any] struct {
	record
	value T
}

// A tombstone marks a deleted key, so that older records which arrive late are ignored.
type tombstone struct {
	record
	created time.Time
}

func newMirror[T any]() *mirror[T] {
	return &mirror[T]{live: map[string]mirrored[T]{}, tombstones: map[string]tombstone{}, listeners: map[*func(string)]struct{}{}}
}

func (m *mirror[T]) get(key string) (Entry[T], bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	found, ok := m.live[key]
	if !ok {
		return Entry[T]{}, false
	}
	return Entry[T]{Key: key, Value: found.value, Revision: found.revision}, true
}

func (m *mirror[T]) list(prefix string) []Entry[T] {
	var entries []Entry[T]
	m.mu.RLock()
	for key, found := range m.live {
		if strings.HasPrefix(key, prefix) {
			entries = append(entries, Entry[T]{Key: key, Value: found.value, Revision: found.revision})
		}
	}
	m.mu.RUnlock()
	slices.SortFunc(entries, func(a, b Entry[T]) int { return cmp.Compare(a.Key, b.Key) })
	return entries
}

// revisions returns the revision of every key with a value.
func (m *mirror[T]) revisions() map[string]uint64 {
	m.mu.RLock()
	defer m.mu.RUnlock()
	revisions := make(map[string]uint64, len(m.live))
	for key, found := range m.live {
		revisions[key] = found.revision
	}
	return revisions
}

// guess returns what is likely to be a key's record. A nil mirror returns the zero record.
func (m *mirror[T]) guess(key string) record {
	if m == nil {
		return record{}
	}
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.known(key)
}

func (m *mirror[T]) known(key string) record {
	if found, ok := m.live[key]; ok {
		return found.record
	}
	return m.tombstones[key].record
}

// isNewer reports whether r is newer than what the mirror has. A deletion wins over a
// value of the same revision.
func (m *mirror[T]) isNewer(key string, r record) bool {
	old := m.known(key)
	if old.revision == 0 {
		return r.revision > m.forgotten
	}
	return r.revision > old.revision || r.revision == old.revision && old.exists() && !r.exists()
}

// wants is isNewer with the lock. It saves decoding this process's own writes twice.
func (m *mirror[T]) wants(key string, r record) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.isNewer(key, r)
}

// apply stores a record if it is newer, and calls the listeners. On a nil mirror it does nothing.
func (m *mirror[T]) apply(key string, r record) {
	if m == nil || !m.wants(key, r) {
		return
	}
	value := new(T)
	if json.Unmarshal(r.data, value) != nil {
		value = nil // a deletion marker, or invalid JSON, which Table.Get reports
	}
	for _, changed := range m.put(key, r, value) {
		(*changed)(key)
	}
}

// put stores a record if it is newer, and returns the listeners to call.
func (m *mirror[T]) put(key string, r record, value *T) []*func(string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.isNewer(key, r) {
		return nil
	}
	_, existed := m.live[key]
	if value != nil {
		m.live[key] = mirrored[T]{r, *value}
		delete(m.tombstones, key)
	} else {
		m.tombstones[key] = tombstone{r, time.Now()}
		delete(m.live, key)
	}
	if !existed && value == nil {
		return nil
	}
	return slices.Collect(maps.Keys(m.listeners))
}

// forget drops the tombstones that were created before a time, and that the watcher has
// passed on its way to the revision reached.
func (m *mirror[T]) forget(before time.Time, reached uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for key, g := range m.tombstones {
		if g.created.Before(before) && g.revision <= reached {
			m.forgotten = max(m.forgotten, g.revision)
			delete(m.tombstones, key)
		}
	}
}

func (m *mirror[T]) listen(changed func(key string)) (stop func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.listeners[&changed] = struct{}{}
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.listeners, &changed)
	}
}
