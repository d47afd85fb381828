package chat

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/berth/berth/coordinator"
)

// maxQueued bounds the messages that wait. Another stays in the editor.
const maxQueued = 32

// A message is a line that was sent: as it was typed, and as the model gets it.
type message struct{ typed, prompt string }

// A task is a call of [coordinator.Agent.Send] in progress.
type task struct {
	cancel context.CancelFunc
	events chan coordinator.Event // closed at the end
	err    error                  // set by then

	steerable bool   // it has started, and isn't known to be ending
	shown     string // the error that the view has shown
	cancelled bool
}

// A delivery is a call of [coordinator.Agent.Steer] in progress. There is one
// at a time, with all the queued messages, so that they keep their order.
type delivery struct {
	cancel   context.CancelFunc
	messages int
	done     chan error
}

func (c *chat) start(ctx context.Context, prompt string) {
	ctx, cancel := context.WithCancel(ctx)
	t := &task{cancel: cancel, events: make(chan coordinator.Event)}
	c.task = t
	go func() {
		defer close(t.events)
		defer cancel()
		for event, err := range c.Agent.Send(ctx, prompt) {
			if t.err = err; err == nil {
				t.events <- event
			}
		}
	}()
}

func (c *chat) show(event coordinator.Event) {
	switch e := event.(type) {
	case *coordinator.TaskStart:
		c.task.steerable = !c.task.cancelled
	case *coordinator.TaskFinished:
		c.task.steerable, c.task.shown = false, e.Error
	}
	c.view.Show(event)
}

func (c *chat) finish() {
	if err := c.task.err; err != nil && err.Error() != c.task.shown && !errors.Is(err, context.Canceled) {
		c.view.Say("Error: " + err.Error())
	}
	c.task = nil
}

func (c *chat) cancelTask() {
	if t := c.task; t != nil {
		t.cancelled, t.steerable = true, false
		t.cancel()
	}
}

// dispatch moves the queue on: into the running task, or else into a new one.
func (c *chat) dispatch(ctx context.Context) {
	if d := c.delivery; d != nil {
		if c.withdrawals > 0 || len(c.queue) > d.messages {
			d.cancel() // whether that was in time shows when it returns
		}
		return
	}
	for ; c.withdrawals > 0; c.withdrawals-- {
		c.withdraw()
	}
	if len(c.queue) == 0 || c.task != nil && !c.task.steerable {
		return
	}
	var prompts []string
	for _, m := range c.queue {
		prompts = append(prompts, m.prompt)
	}
	prompt := strings.Join(prompts, "\n\n")
	if c.task == nil {
		c.queue = nil
		c.start(ctx, prompt)
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	d := &delivery{cancel: cancel, messages: len(c.queue), done: make(chan error, 1)}
	c.delivery = d
	go func() { d.done <- c.Agent.Steer(ctx, prompt) }()
}

// delivered takes the outcome of the delivery. Messages that didn't arrive stay queued.
func (c *chat) delivered(err error) {
	switch {
	case err == nil:
		c.queue = slices.Delete(c.queue, 0, c.delivery.messages)
	case !errors.Is(err, context.Canceled) && c.task != nil:
		c.task.steerable = false
	}
	c.delivery.cancel()
	c.delivery = nil
}

// withdraw takes back the newest queued message, into the editor if that is free.
func (c *chat) withdraw() {
	last := len(c.queue) - 1
	if last < 0 {
		c.hint = "Too late: the message was delivered."
		return
	}
	if c.line.empty() {
		c.line.set(c.queue[last].typed)
	}
	c.queue, c.hint = c.queue[:last], "Withdrawn."
}

// drain stops the work in progress, and shows how it ends.
func (c *chat) drain() {
	if c.delivery != nil {
		c.delivery.cancel()
	}
	if c.task != nil {
		c.cancelTask()
		for event := range c.task.events {
			c.show(event)
		}
		c.finish()
	}
	if c.delivery != nil {
		c.delivered(<-c.delivery.done)
	}
}
