package hosting

import (
	"context"
	"iter"
	"strings"
	"sync"
	"time"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/internal/apitypes"
	"github.com/berth/berth/coordinator/internal/eventlog"
	"github.com/berth/berth/internal/size"
)

// A script's result is found again by its job: for a day if a client may repeat
// its request, and otherwise for as long as a coordinator may.
const (
	requestedJob     = "r-"
	requestedResults = 24 * time.Hour
	otherResults     = 5 * time.Minute
)

// logSizeStep is the growth of a log that is worth a write to its record.
const logSizeStep = 256 * size.KiB

// A sessionLog is an owner's way to the log. It follows what the log says, and
// keeps the record, the tenant's usage and the metrics in step.
type sessionLog struct {
	*eventlog.Log
	owner *session

	mu       sync.Mutex
	progress progress
	results  map[string]uint64 // the seq of a script's result, by its job
	expiring [2][]result       // requested and other, each oldest first
}

// progress is how far a session has come, by its log.
type progress struct {
	seq        uint64
	said       int // the user's messages
	scripts    int // without a result
	taskOpen   bool
	lastStatus coordinator.TaskStatus
	lastScript uint64 // the seq of the last script's result
	lastLoss   uint64 // the seq of the last loss
}

type result struct {
	job  string
	time time.Time
}

func newSessionLog(owner *session, log *eventlog.Log) *sessionLog {
	return &sessionLog{Log: log, owner: owner, results: map[string]uint64{}}
}

func (l *sessionLog) state() progress {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.progress
}

func (l *sessionLog) resultOf(job string) (seq uint64, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	seq, ok = l.results[job]
	return seq, ok
}

// Events implements [coordinator.Log].
func (l *sessionLog) Events(ctx context.Context) iter.Seq2[coordinator.Event, error] {
	return func(yield func(coordinator.Event, error) bool) {
		for event, err := range l.Log.Events(ctx) {
			if err == nil {
				l.observe(event)
			}
			if !yield(event, err) {
				return
			}
		}
	}
}

// Append implements [coordinator.Log]. An owner that fails to write is let go,
// and the next one finds out from the log what was stored.
func (l *sessionLog) Append(_ context.Context, event coordinator.Event) error {
	err := l.append(event)
	if err != nil {
		l.owner.letGo()
	}
	return err
}

func (l *sessionLog) append(event coordinator.Event) error {
	h := l.owner
	if h.parting.Load() {
		return context.Canceled
	}
	switch e := event.(type) {
	case *coordinator.Retry:
		e.Error = ForTenant(e.Error)
	case *coordinator.SubagentComplete:
		e.Error = ForTenant(e.Error)
	case *coordinator.TaskFinished:
		e.Error = ForTenant(e.Error)
		h.settling.Lock()
		defer h.settling.Unlock()
	}
	if err := l.Log.Append(h.life, event); err != nil {
		return err
	}
	l.observe(event)
	l.count(event)

	switch event.(type) {
	case *coordinator.UserMessage:
		said := l.state().said
		return h.update(func(r *record) { r.Mail.drop(said) })
	case *coordinator.TaskFinished:
		return h.settle()
	}
	if r, _ := h.record(); l.Size()-r.LogSize >= logSizeStep {
		return h.update(func(*record) {})
	}
	return nil
}

func (l *sessionLog) observe(event coordinator.Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	p := &l.progress
	if event.Head().Seq <= p.seq {
		return
	}
	p.seq = event.Head().Seq
	switch e := event.(type) {
	case *coordinator.TaskStart:
		p.taskOpen = true
	case *coordinator.TaskFinished:
		p.taskOpen, p.lastStatus = false, e.Status
	case *coordinator.UserMessage:
		p.said++
	case *coordinator.ScriptStart:
		p.scripts++
	case *coordinator.WorkspaceLost:
		p.lastLoss = e.Seq
	case *coordinator.ScriptResult:
		p.lastScript = e.Seq
		if p.scripts--; e.Call == "" {
			l.remember(e)
		}
	}
}

func (l *sessionLog) remember(e *coordinator.ScriptResult) {
	queue, keep := &l.expiring[0], requestedResults
	if !strings.HasPrefix(e.Job, requestedJob) {
		queue, keep = &l.expiring[1], otherResults
	}
	l.results[e.Job], *queue = e.Seq, append(*queue, result{e.Job, e.Time})
	for e.Time.Sub((*queue)[0].time) > keep {
		delete(l.results, (*queue)[0].job)
		*queue = (*queue)[1:]
	}
}

// count adds a new event to the tenant's usage and to the metrics.
func (l *sessionLog) count(event coordinator.Event) {
	s, ref := l.owner.service, l.owner.ref
	var used apitypes.Usage
	switch e := event.(type) {
	case *coordinator.TaskStart:
		used.Tasks = 1
	case *coordinator.TaskFinished:
		s.metrics.tasks.WithLabelValues(string(e.Status)).Inc()
		s.config.Log.Info("a task finished", "session", ref.Session, "status", e.Status)
		return
	case *coordinator.ScriptResult:
		used.Scripts, used.ScriptMS = 1, e.DurationMS
		s.metrics.scripts.WithLabelValues(string(e.Status)).Observe(float64(e.DurationMS) / 1000)
	case *coordinator.Usage:
		// A tenant's own endpoint may report anything.
		used.InputTokens, used.OutputTokens = int64(max(e.InputTokens, 0)), int64(max(e.OutputTokens, 0))
		used.CachedTokens = int64(max(e.CachedTokens, 0))
		s.metrics.tokens.WithLabelValues("input").Add(float64(used.InputTokens))
		s.metrics.tokens.WithLabelValues("output").Add(float64(used.OutputTokens))
	default:
		return
	}
	s.config.Tenants.Count(ref.Tenant, used)
}
