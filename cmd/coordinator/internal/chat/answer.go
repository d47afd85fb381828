package chat

import (
	"strings"
	"time"

	"github.com/berth/berth/cmd/coordinator/internal/view"
)

// answerDelay is how long an answer is kept back. The next question can't open
// before, so an answer that is typed twice doesn't approve it as well.
const answerDelay = 300 * time.Millisecond

var answers = map[string]bool{"y": true, "yes": true, "n": false, "no": false}

// An answerer passes the person's answers to the agent.
type answerer struct {
	agent Agent
	view  *view.View

	id    string // the last question that was answered
	allow bool
	due   <-chan time.Time // when to call deliver
}

// offer takes the editor's text if a question is open and the text is yes or
// no. It counts only if all of it was typed after the question was shown.
func (a *answerer) offer(line *editor) (hint string, taken bool) {
	allow, isAnswer := answers[strings.ToLower(strings.TrimSpace(line.text()))]
	q, open := a.view.Question()
	if !open || !isAnswer {
		return "", false
	}
	switch {
	case q.ID == a.id: // it has its answer
	case line.begun.After(q.Since):
		a.id, a.allow, a.due = q.ID, allow, time.After(answerDelay)
	default:
		hint = "That was typed before the question. Answer again."
	}
	line.set("")
	return hint, true
}

func (a *answerer) deliver() {
	a.due = nil
	_ = a.agent.Approve(a.id, a.allow) // fails only if the call has stopped waiting, which the view shows
}
