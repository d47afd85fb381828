// Package remote owns a hosted session as the command line sees it: an agent
// that behaves like a local one, and a copy of a directory with a diff.
package remote

import (
	"context"
	"errors"
	"iter"
	"sync"
	"time"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/client"
)

const (
	// patience bounds an answer to an approval, and the wait for cancelled work to end.
	patience = 30 * time.Second

	// continuation stands for an empty prompt, which the service doesn't take.
	continuation = "Continue."
)

// An Agent is a session's agent on a server. Its methods are those of
// [coordinator.Agent]. One call of Send or Exec may run at a time.
type Agent struct {
	client   *client.Client
	session  string
	attended bool
	log      position

	mu        sync.Mutex // held while a message is sent
	steerable bool
	owed      int // messages that were sent, and are not yet in the log
}

// A position is how much of the log has been read, and what that says.
type position struct {
	seq      uint64
	openTask uint64 // the seq of the start of a task that has not finished
	status   coordinator.TaskStatus
}

func (p *position) advance(event coordinator.Event) {
	p.seq = max(p.seq, event.Head().Seq)
	switch e := event.(type) {
	case *coordinator.TaskStart:
		p.openTask = e.Seq
	case *coordinator.TaskFinished:
		p.openTask, p.status = 0, e.Status
	}
}

// NewAgent returns a session's agent. Unless attended, it denies every approval.
func NewAgent(c *client.Client, session string, attended bool) *Agent {
	return &Agent{client: c, session: session, attended: attended}
}

// A refusal is the server's no to a request for work.
type refusal struct{ error }

// Refused reports whether Send or Exec failed because the server would not start the work.
func Refused(err error) bool { return errors.As(err, new(refusal)) }

func markRefusal(err error) error {
	if client.Status(err)/100 == 4 {
		return refusal{err}
	}
	return err
}

// Send runs a task, or joins the one that is running and shows it from its start.
func (a *Agent) Send(ctx context.Context, text string) iter.Seq2[coordinator.Event, error] {
	return func(yield func(coordinator.Event, error) bool) {
		if err := a.send(ctx, text, yield); err != nil {
			yield(nil, err)
		}
	}
}

func (a *Agent) send(ctx context.Context, text string, yield func(coordinator.Event, error) bool) error {
	session, err := a.client.Session(ctx, a.session)
	if err != nil {
		return err
	}
	if err := a.catchUp(ctx); err != nil {
		return err
	}
	if text == "" && a.log.openTask == 0 && session.State != client.StateQueued {
		if a.log.status == "" || a.log.status == coordinator.TaskCompleted {
			return coordinator.ErrNoPrompt
		}
		text = continuation
	}
	after, known := a.log.seq, a.log.seq
	if a.log.openTask != 0 {
		after = a.log.openTask - 1
	}

	life, cancel, release := a.guard(ctx)
	defer release()
	a.setSteerable(true)
	defer a.setSteerable(false)
	if text != "" {
		if err := a.Steer(life, text); err != nil {
			return markRefusal(err)
		}
	}
	return a.watch(life, after, known, cancel, yield)
}

// watch yields events until the task that has every message has finished. Those
// up to known are from before any of the messages.
func (a *Agent) watch(life context.Context, after, known uint64, cancel func(), yield func(coordinator.Event, error) bool) error {
	wanted := true
	for event, err := range a.client.Follow(life, a.session, after) {
		if err != nil && wanted {
			return explain(life, err)
		} else if err != nil {
			break
		}
		a.log.advance(event)
		if wanted = wanted && yield(event, nil); !wanted {
			cancel()
		}
		a.denyUnattended(event)
		if event.Head().Seq <= known || !a.settles(event) {
			continue
		}
		switch finished := event.(*coordinator.TaskFinished); {
		case !wanted || finished.Status == coordinator.TaskCompleted:
			return nil
		case finished.Status == coordinator.TaskCancelled:
			return context.Canceled
		default:
			return errors.New(finished.Error)
		}
	}
	return nil
}

// settles counts an event, and reports whether it ends the work. A message that
// came too late for one task starts the next.
func (a *Agent) settles(event coordinator.Event) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch e := event.(type) {
	case *coordinator.UserMessage:
		if e.Agent == 0 {
			a.owed = max(a.owed-1, 0)
		}
	case *coordinator.TaskFinished:
		a.steerable = a.owed > 0 && e.Status != coordinator.TaskCancelled
		return !a.steerable
	}
	return false
}

func (a *Agent) setSteerable(steerable bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.steerable, a.owed = steerable, 0
}

// Steer gives the running task a message, which can't be withdrawn.
func (a *Agent) Steer(ctx context.Context, text string) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.steerable {
		return coordinator.ErrIdle
	}
	// Were the request cut off, nobody would know whether it had arrived.
	err := a.client.Message(context.WithoutCancel(ctx), a.session, text)
	if err == nil {
		a.owed++
	}
	return err
}

// Exec runs one script. Its events end with the result.
func (a *Agent) Exec(ctx context.Context, script string, text map[string]string) iter.Seq2[coordinator.Event, error] {
	return func(yield func(coordinator.Event, error) bool) {
		if err := a.catchUp(ctx); err != nil {
			yield(nil, err)
			return
		}
		life, cancel, release := a.guard(ctx)
		defer release()
		var (
			result    *coordinator.ScriptResult
			failure   error
			executing sync.WaitGroup
		)
		running, ended := context.WithCancel(life)
		executing.Go(func() {
			defer ended()
			result, failure = a.client.Execute(life, a.session, client.Script{Script: script, Text: text})
		})
		wanted := true
		for event, err := range a.client.Follow(running, a.session, a.log.seq) {
			if _, isResult := event.(*coordinator.ScriptResult); err != nil || isResult {
				continue // the request has the last word
			}
			if wanted = wanted && yield(event, nil); !wanted {
				cancel()
			}
			a.denyUnattended(event)
		}
		executing.Wait()
		switch {
		case !wanted:
		case failure != nil:
			yield(nil, explain(life, markRefusal(failure)))
		default:
			yield(result, nil)
		}
	}
}

// Approve answers an approval.
func (a *Agent) Approve(id string, allow bool) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return a.client.Approve(ctx, a.session, id, allow)
}

func (a *Agent) denyUnattended(event coordinator.Event) {
	if asked, ok := event.(*coordinator.ApprovalRequested); ok && !a.attended {
		_ = a.Approve(asked.ID, false) // someone else may have answered
	}
}

func (a *Agent) catchUp(ctx context.Context) error {
	for event, err := range Events(ctx, a.client, a.session, a.log.seq) {
		if err != nil {
			return err
		}
		a.log.advance(event)
	}
	return nil
}
