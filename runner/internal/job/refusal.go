package job

import (
	"slices"
	"sync"
)

const maxRefusals = 5

// refusals are the proxy's reasons that a job has noted.
type refusals struct {
	mu     sync.Mutex
	lines  []string
	closed bool
}

// Refused notes why the proxy refused a connection, which most programs don't
// show. It drops a repeat, all but the first few, and what comes too late.
func (j *Job) Refused(line string) {
	r := &j.refusals
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.closed && len(r.lines) < maxRefusals && !slices.Contains(r.lines, line) {
		r.lines = append(r.lines, line)
		j.note(line)
	}
}

func (r *refusals) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
}
