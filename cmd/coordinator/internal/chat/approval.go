package chat

import (
	"cmp"
	"errors"
	"os"
	"sync"
	"sync/atomic"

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

	deaf  atomic.Bool // no more keys will come
	close func() error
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
		a.deaf.Store(true)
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
	if a.deaf.Load() {
		a.deny()
	}
}

func (a *asker) Err() error   { return cmp.Or(a.inner.Err(), a.view.Err()) }
func (a *asker) Close() error { return a.close() }

// deny refuses the open question. Any goroutine may call it.
func (a *asker) deny() {
	if q, open := a.view.Question(); open {
		_ = a.answer.agent.Approve(q.ID, false) // fails only if it has its answer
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
				a.deaf.Store(true)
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
		hint, taken := a.answer.offer(line)
		if line.set(""); !taken {
			return "Type y to allow the call, or n to deny it."
		}
		return hint
	default:
		_ = line.press(k) // text that is too long is no answer
	}
	return ""
}
