package egress

import (
	"cmp"
	"math"
	"slices"
	"sync"

	"github.com/berth/berth/bus"
)

const (
	maxSeparate = 32 // entries in a report before they are coalesced by host
	maxNamed    = 64 // entries in a report before they are coalesced into "*"
)

// A Ledger holds a session to its limits, and keeps its report. The zero value
// is an empty one.
type Ledger struct {
	mu             sync.Mutex
	maxConnections int
	maxBytes       int64
	connections    int
	bytes          int64
	open           []*flow // at most maxOpen
	report         []bus.Egress
}

// A flow is the account of one connection out. The ledger's mutex guards it.
type flow struct {
	unreported bus.Egress // without a verdict while it is being dialled
	changed    bool       // since the last drain
}

func (l *Ledger) limit(maxConnections int, maxBytes int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.maxConnections, l.maxBytes = cmp.Or(maxConnections, math.MaxInt), cmp.Or(maxBytes, math.MaxInt64)
}

// begin opens an account, which the caller must end, or records a refusal.
func (l *Ledger) begin(host string) (*flow, *refusal) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var no *refusal
	switch {
	case l.bytes >= l.maxBytes:
		no = overBytes(host, l.maxBytes)
	case l.connections >= l.maxConnections:
		no = limited("%s: the session has made its %d connections; --egress-connections raises the limit", host, l.maxConnections)
	case len(l.open) >= maxOpen:
		no = limited("%s: %d connections are open, the most at once whatever --egress-connections says; close some", host, maxOpen)
	default:
		f := &flow{unreported: bus.Egress{Host: host, Connections: 1}}
		l.connections++
		l.open = append(l.open, f)
		return f, nil
	}
	l.add(bus.Egress{Host: host, Verdict: no.verdict, Connections: 1})
	return nil, no
}

func (l *Ledger) outOfBytes(host string) *refusal {
	l.mu.Lock()
	defer l.mu.Unlock()
	return overBytes(host, l.maxBytes)
}

func overBytes(host string, limit int64) *refusal {
	return limited("%s: the session has moved its %d bytes; --egress-bytes raises the limit", host, limit)
}

// refund takes back the count of a connection that was never attempted.
func (l *Ledger) refund() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.connections--
}

// judge gives f a verdict. The first one other than "allowed" stands.
func (l *Ledger) judge(f *flow, verdict bus.Verdict) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if v := f.unreported.Verdict; v == "" || v == bus.VerdictAllowed {
		f.unreported.Verdict, f.changed = verdict, true
	}
}

// spend charges f for up to n bytes, and returns how many may pass.
func (l *Ledger) spend(f *flow, n int) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	granted := min(int64(n), max(0, l.maxBytes-l.bytes))
	l.bytes += granted
	f.unreported.Bytes += granted
	f.changed = f.changed || granted > 0
	return int(granted)
}

// end closes f's account.
func (l *Ledger) end(f *flow) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.collect(f)
	l.open = slices.DeleteFunc(l.open, func(o *flow) bool { return o == f })
}

// note records a connection that had no account.
func (l *Ledger) note(host string, verdict bus.Verdict) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.add(bus.Egress{Host: host, Verdict: verdict, Connections: 1})
}

func (l *Ledger) pending() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.report) > 0 || slices.ContainsFunc(l.open, func(f *flow) bool { return f.changed })
}

// Drain is [Proxy.Drain], for all the proxies that have used l.
func (l *Ledger) Drain() []bus.Egress {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, f := range l.open {
		l.collect(f)
	}
	report := l.report
	l.report = nil
	return report
}

// collect moves what is new in f to the report.
func (l *Ledger) collect(f *flow) {
	if f.changed {
		l.add(f.unreported)
		f.unreported.Connections, f.unreported.Bytes, f.changed = 0, 0, false
	}
}

func (l *Ledger) add(e bus.Egress) {
	if len(l.report) >= maxSeparate && l.merge(e) {
		return
	}
	if len(l.report) >= maxNamed {
		if e.Host = "*"; l.merge(e) {
			return
		}
	}
	l.report = append(l.report, e)
}

// merge adds e to an entry with its host and verdict, if there is one.
func (l *Ledger) merge(e bus.Egress) bool {
	i := slices.IndexFunc(l.report, func(o bus.Egress) bool { return o.Host == e.Host && o.Verdict == e.Verdict })
	if i < 0 {
		return false
	}
	l.report[i].Connections += e.Connections
	l.report[i].Bytes += e.Bytes
	return true
}
