package dispatch

import "time"

// SetPace sets the time between checks, and how many a silent runner is given.
func (e *Executor) SetPace(check time.Duration, patience int) {
	e.pace = pace{check: check, grace: patience, ready: patience}
}
