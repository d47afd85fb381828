package dispatch

import (
	"math"
	"time"
)

// SetPace sets the time between checks, and how many a silent runner is given
// to end a job. It may take any time to get ready.
func (e *Executor) SetPace(check time.Duration, checks int) {
	e.timeouts = timeouts{check: check, grace: checks, ready: math.MaxInt}
}

// SetReadyPatience sets how many checks a runner is given to get ready.
func (e *Executor) SetReadyPatience(checks int) { e.timeouts.ready = checks }
