package chat

import (
	"cmp"
	"errors"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth/berth/cmd/coordinator/internal/view"
	"github.com/berth/berth/coordinator"
)

// A Renderer shows events.
type Renderer interface {
	Show(coordinator.Event)

	// Err returns the first failure to write.
	Err() error
	Close() error
}

type asker struct {
	inner  Renderer
	view   *view.View // inner itself, or one just for the questions
	answer answerer

	inputClosed atomic.Bool // no more keys will come
	close       func() error
}

// Asker wraps inner, so that the agent's approvals are asked on progress and
// answered on in. Both are terminals. Ctrl-C stays a signal. If in can't be
// read, calls are denied. Closing the result closes inner and restores in.
func Asker(agent Agent, in, progress *os.File, inner Renderer) Renderer {
	v, ok := inner.(*view.View)
	if !ok {
		v = view.NewOutput(progress)
	}
	v.Attend()
	a := &asker{inner: inner, view: v, answer: answerer{agent: agent, view: v}}
	var listener sync.WaitGroup
	keys, err := openKeyboard(in, mode{editing: v.IsLive()})
	if err == nil {
		listener.Go(func() { a.listen(keys) })
	} else {
		a.inputClosed.Store(true)
		v.Say("Calls that need approval will be denied: " + err.Error())
	}
	a.close = sync.OnceValue(func() error {
		var err error
		if keys != nil {
			err = keys.close()
		}
		listener.Wait()
		return errors.Join(err, cmp.Or(v.Close(), inner.Close()))
	})
	return a
}

func (a *asker) Show(event coordinator.Event) {
	if a.inner == Renderer(a.view) {
		a.view.Show(event)
	} else {
		a.view.Aside(func() { a.inner.Show(event) })
		switch event.(type) {
		case *coordinator.ApprovalRequested, *coordinator.ApprovalResolved:
			a.view.Show(event)
		}
	}
	if a.inputClosed.Load() {
		a.deny()
	}
}

func (a *asker) Err() error   { return cmp.Or(a.inner.Err(), a.view.Err()) }
func (a *asker) Close() error { return a.close() }

// deny refuses the open question. Any goroutine may call it.
func (a *asker) deny() {
	if q, open := a.view.Question(); open {
		_ = a.answer.agent.Approve(q.ID, false) // It fails only if the question is already answered.
	}
}

func (a *asker) listen(keyboard *keyboard) {
	var line editor
	for {
		select {
		case <-a.answer.due:
			a.answer.deliver()
		case keys, ok := <-keyboard.keys:
			if !ok {
				a.inputClosed.Store(true)
				a.deny()
				return
			}
			hint := ""
			for _, k := range keys {
				hint = a.press(&line, k)
			}
			a.view.SetAnswer(view.Input{Before: line.before, After: line.after, Hint: hint})
		}
	}
}

// press returns a hint, if the key calls for one.
func (a *asker) press(line *editor, k key) string {
	q, open := a.view.Question()
	if !open || !line.begun.After(q.Since) {
		line.set("")
	}
	switch {
	case !open || !k.at.After(q.Since):
	case k.action == escape, k.action == deleteOrLeave && line.empty():
		a.deny()
	case k.action == submit:
		hint, taken := a.answer.accept(line)
		line.set("")
		if !taken {
			return "Type y to allow the call, or n to deny it."
		}
		return hint
	default:
		_ = line.press(k) // Text that is too long can't be an answer.
	}
	return ""
}

// answerDelay is how long an answer waits before it is sent. The next question can't open until
// then, so an answer that is typed twice doesn't approve the next call too.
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

// accept takes the editor's text if a question is open and the text is yes or
// no. It counts only if all of it was typed after the question was shown.
func (a *answerer) accept(line *editor) (hint string, taken bool) {
	allow, isAnswer := answers[strings.ToLower(strings.TrimSpace(line.text()))]
	q, open := a.view.Question()
	if !open || !isAnswer {
		return "", false
	}
	switch {
	case q.ID == a.id: // The question is already answered.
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
