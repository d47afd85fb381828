package store

import (
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/id"
)

// A record's lineage tells a writer that got no answer whether its write landed,
// however many have followed. It has the record's own write, and then the latest
// of each other lane, with its revision: "write 17:write 9:write".
const (
	lineageHeader = "Berth-Writes"
	maxLineage    = 32
)

// lanes lends ids, each to one write at a time, whose own id starts with it.
// There are only as many as there have been writes at once.
type lanes struct {
	mu   sync.Mutex
	free []string
}

func (l *lanes) take() (lane string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	last := len(l.free) - 1
	if last < 0 {
		return id.New()
	}
	lane, l.free = l.free[last], l.free[:last]
	return lane
}

func (l *lanes) release(lane string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.free = append(l.free, lane)
}

// writes returns r's lineage as "revision:write", newest first.
func (r record) writes() []string {
	if r.lineage == "" {
		return nil
	}
	return strings.Fields(strconv.FormatUint(r.revision, 10) + ":" + r.lineage)
}

// successor returns the lineage of a write that replaces r.
func (r record) successor(lane, write string) string {
	others := slices.DeleteFunc(r.writes(), func(entry string) bool { return strings.Contains(entry, ":"+lane) })
	return strings.Join(append([]string{write}, others[:min(len(others), maxLineage-1)]...), " ")
}

// trace returns the revision of a write that was to replace old, or errStale if
// r doesn't descend from it.
func (r record) trace(write string, old record) (uint64, error) {
	writes := r.writes()
	for _, entry := range writes {
		digits, name, _ := strings.Cut(entry, ":")
		switch revision, err := strconv.ParseUint(digits, 10, 64); {
		case name == write:
			return revision, err
		case revision <= old.revision:
			return 0, errStale
		}
	}
	if len(writes) > 0 && len(writes) < maxLineage { // no lane has been dropped
		return 0, errStale
	}
	return 0, fault.Unavailable.Errorf("NATS JetStream gave no answer to a write, and its key has changed too much to tell the outcome")
}
