package search

import (
	"fmt"
	"time"
)

const (
	progressInterval = time.Second
	longWork         = 100 // so many files or chunks are announced at once
)

// progress words the work of one search, and keeps the lines few. It may be nil.
type progress func(string)

func (p progress) say(line string) {
	if p != nil {
		p(line)
	}
}

// counter returns the function that one stage of the work reports to.
func (p progress) counter(verb, things string) func(done, total int) {
	last := time.Now()
	return func(done, total int) {
		if done == 0 && total >= longWork || time.Since(last) >= progressInterval {
			p.say(fmt.Sprintf("%s: %d of %d %s", verb, done, total, things))
			last = time.Now()
		}
	}
}
