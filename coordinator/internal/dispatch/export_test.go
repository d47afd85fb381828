package dispatch

import (
	"math"
	"time"
)

// SetTimeouts sets the time between checks, and how many a silent runner is given
// to end a job. It may take any time to get ready.
func (e *Executor) SetTimeouts(check time.Duration, checks int) {
	e.timeouts = timeouts{check: check, grace: checks, ready: math.MaxInt}
}

// SetReadyChecks sets how many checks a runner is given to get ready.
func (e *Executor) SetReadyChecks(checks int) { e.timeouts.ready = checks }
