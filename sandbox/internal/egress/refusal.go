package egress

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/berth/berth/bus"
	"github.com/berth/berth/internal/protocol"
)

const (
	// invalidHost is reported for a request that names no usable host.
	invalidHost = "(invalid)"

	maxReasonBytes = 1024
)

// A refusal is why a client doesn't get what it asked for.
type refusal struct {
	verdict bus.Verdict
	reason  string
}

func denied(format string, args ...any) *refusal {
	return &refusal{bus.VerdictDenied, fmt.Sprintf(format, args...)}
}

func failed(format string, args ...any) *refusal {
	return &refusal{bus.VerdictFailed, fmt.Sprintf(format, args...)}
}

func limited(format string, args ...any) *refusal {
	return &refusal{bus.VerdictLimited, fmt.Sprintf(format, args...)}
}

func (r *refusal) Error() string { return r.reason }

// send answers with r, as one line of printable ASCII, and ends the connection.
func (r *refusal) send(w http.ResponseWriter) {
	line := strings.Map(func(c rune) rune {
		if c < ' ' || c > '~' {
			return '?'
		}
		return c
	}, r.reason[:min(len(r.reason), maxReasonBytes)])

	var status int
	switch r.verdict {
	case bus.VerdictLimited:
		status = http.StatusTooManyRequests
	case bus.VerdictFailed:
		status = http.StatusBadGateway
	default:
		status = http.StatusForbidden
	}
	w.Header().Set(protocol.RefusalHeader, line)
	w.Header().Set("Connection", "close")
	http.Error(w, line, status)
}

// refuse records and sends a refusal that has no connection out to its name.
func (p *Proxy) refuse(w http.ResponseWriter, host string, r *refusal) {
	p.ledger.note(host, r.verdict)
	r.send(w)
}
