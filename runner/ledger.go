package runner

import (
	"github.com/berth/berth/internal/execution"
	"github.com/berth/berth/internal/protocol"
)

// A coordinator asks again only for jobs that it has not recorded, and it has
// few of those at a time. So keeping the newest results does the work of an
// acknowledgement, without a message for each job.
const (
	keptResults = 64
	keptIDs     = 16384

	// keptImages is how many results keep their images, which are large, and
	// which the output names as artifacts anyway.
	keptImages = 2
)

// A ledger remembers finished jobs, so that none runs twice. The zero value is
// ready to use.
type ledger struct {
	results map[string]*protocol.Result // nil once only the id is kept
	order   []string                    // oldest first

	illustrated []*protocol.Result // those that have images, oldest first
}

func (l *ledger) add(result protocol.Result) {
	if l.results == nil {
		l.results = map[string]*protocol.Result{}
	}
	result.Live = ""
	l.results[result.Job] = &result
	l.order = append(l.order, result.Job)
	if len(result.Images) > 0 {
		l.illustrated = append(l.illustrated, &result)
	}
	if len(l.illustrated) > keptImages {
		l.illustrated[0].Images = nil
		l.illustrated = l.illustrated[1:]
	}
	if n := len(l.order); n > keptResults {
		l.results[l.order[n-keptResults-1]] = nil
	}
	if len(l.order) > keptIDs {
		delete(l.results, l.order[0])
		l.order = l.order[1:]
	}
}

func (l *ledger) find(jobID string) (protocol.Result, bool) {
	result, ok := l.results[jobID]
	if result == nil {
		return protocol.Result{Job: jobID, Status: execution.StatusInterrupted, Output: "[The script ran, but its result is no longer kept.]\n"}, ok
	}
	return *result, true
}
