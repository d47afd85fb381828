package view

import (
	"time"

	"github.com/berth/berth/coordinator"
)

// maxDeferred bounds the events, approvals aside, that wait behind a question.
// Past it they are printed, and the question is printed again under them.
const maxDeferred = 1024

// A Question is the approval that the person is being asked for.
type Question struct {
	ID    string
	Since time.Time // when it was printed
}

// A question keeps a request at the end of the transcript until it is resolved.
type question struct {
	request *coordinator.ApprovalRequested
	since   time.Time
	rows    int

	deferred []coordinator.Event
	others   int // deferred events that aren't about approvals
}

// Attend says that a person answers approvals. From then on they are shown one
// at a time, and while one is open the rest of the transcript waits, so that
// the call stays right above its question.
func (v *View) Attend() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.attended = true
}

// Question returns the open question, if there is one.
func (v *View) Question() (Question, bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.asked == nil {
		return Question{}, false
	}
	return Question{ID: v.asked.request.ID, Since: v.asked.since}, true
}

// record adds an event to the lasting text, or defers it behind the question.
func (v *View) record(event coordinator.Event) {
	q := v.asked
	if q == nil {
		v.print(event)
		return
	}
	switch e := event.(type) {
	case *coordinator.ReasoningDelta, *coordinator.TextDelta, *coordinator.ScriptDelta, *coordinator.OutputDelta:
		return
	case *coordinator.ApprovalResolved:
		if e.ID == q.request.ID {
			v.print(e)
			v.release()
			return
		}
	}
	q.deferred = append(q.deferred, event)
	if !isApproval(event) {
		q.others++
	}
	if q.others > maxDeferred {
		v.spill()
	}
}

// release closes the question. The next deferred request opens another.
func (v *View) release() {
	if q := v.asked; q != nil {
		v.asked = nil
		if !v.typing {
			v.input = Input{} // it was this question's answer
		}
		for _, event := range q.deferred {
			v.record(event)
		}
	}
}

func (v *View) spill() {
	q := v.asked
	var approvals []coordinator.Event
	for _, event := range q.deferred {
		if isApproval(event) {
			approvals = append(approvals, event)
		} else {
			v.print(event)
		}
	}
	v.print(q.request)
	v.asked.deferred = approvals
}

func (v *View) print(event coordinator.Event) {
	if v.transient && (!v.attended || !isApproval(event)) {
		return
	}
	v.transcript.add(event)
	if e, ok := event.(*coordinator.ApprovalRequested); ok && v.attended {
		v.asked = &question{request: e, since: time.Now(), rows: len(v.progress.page().request("", e))}
		if !v.progress.isTerminal() {
			v.progress.lines(indent + v.asked.prompt(page{}))
		}
	}
}

func (q *question) prompt(p page) string {
	text := p.paint(bold, "Allow "+visible(q.request.Helper)+"?") + " y or n, then Enter"
	if p.isTerminal() && q.rows > p.height/2 {
		text += p.paint(yellow, separator+count(q.rows, "row")+" above")
	}
	return text
}

func isApproval(event coordinator.Event) bool {
	switch event.(type) {
	case *coordinator.ApprovalRequested, *coordinator.ApprovalResolved:
		return true
	}
	return false
}
