// Package chat handles keyboard input for a session: the chat, with its line editor and steering,
// and the answers to approvals. Package view does all the drawing.
package chat

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"os"
	"slices"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"github.com/berth/berth/cmd/coordinator/internal/view"
	"github.com/berth/berth/coordinator"
)

// An Agent is a [coordinator.Agent], here or on a server.
type Agent interface {
	Send(ctx context.Context, text string) iter.Seq2[coordinator.Event, error]
	Steer(ctx context.Context, text string) error
	Approve(id string, allow bool) error
}

// Config says what a chat talks to.
type Config struct {
	Agent Agent

	// In and Progress are terminals. Out gets the agent's messages.
	In, Out, Progress *os.File

	// Expand, if set, turns a line that starts with a slash into a prompt.
	Expand func(string) (string, error)

	// Commands are the ones that Expand knows.
	Commands []Command

	// HistoryFile, if set, keeps messages from one chat to the next.
	HistoryFile string
}

// A chat's state belongs to the goroutine that runs its loop.
type chat struct {
	Config
	view    *view.View
	menu    menu
	history history
	answer  answerer

	line    editor
	hint    string // lasts until the next key
	leaving bool

	task        *task // nil when idle
	queue       []message
	delivery    *delivery
	withdrawals int // withdrawals that wait for the current delivery to return
}

// Run chats until Ctrl-D or /exit, and then returns nil, or until ctx ends, and
// then returns its error. Either way it has cancelled any task, waited for it,
// and put the terminal back as it was.
func Run(ctx context.Context, cfg Config) (err error) {
	v := view.New(view.Options{Out: cfg.Out, Progress: cfg.Progress})
	v.Attend()
	c := &chat{
		Config: cfg, view: v, menu: newMenu(cfg.Commands),
		history: history{path: cfg.HistoryFile}, answer: answerer{agent: cfg.Agent, view: v},
	}
	// The terminal is restored before the wait for the task, so that a signal
	// can cut the wait short.
	defer func() {
		v.EndInput()
		c.drain()
		err = cmp.Or(err, v.Close())
	}()
	keyboard, err := openKeyboard(cfg.In, mode{editing: v.IsLive(), interrupt: true})
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, keyboard.close()) }()
	if v.IsLive() {
		// The view reports a terminal that can't be written to.
		_, _ = cfg.Progress.WriteString(ansi.SetModeBracketedPaste)
		defer func() { _, _ = cfg.Progress.WriteString(ansi.ResetModeBracketedPaste) }()
	}
	v.Say("Type a task. /help lists the commands and keys, and Ctrl-D leaves.")
	if err := c.history.load(); err != nil {
		v.Say("Earlier messages can't be read: " + err.Error())
	}
	c.refresh()
	return c.loop(ctx, keyboard)
}

func (c *chat) loop(ctx context.Context, keyboard *keyboard) error {
	for !c.leaving && c.view.Err() == nil {
		var (
			events    <-chan coordinator.Event
			delivered <-chan error
		)
		if c.task != nil {
			events = c.task.events
		}
		if c.delivery != nil {
			delivered = c.delivery.done
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case keys, ok := <-keyboard.keys:
			if !ok {
				return errors.New("the terminal has closed")
			}
			for _, k := range keys {
				c.press(ctx, k)
				if c.leaving {
					return nil
				}
				c.dispatch(ctx)
			}
		case event, ok := <-events:
			if ok {
				c.show(event)
			} else {
				c.finish()
			}
		case err := <-delivered:
			c.delivered(err)
		case <-c.answer.due:
			c.answer.deliver()
		}
		if ctx.Err() == nil {
			c.dispatch(ctx)
		}
		c.refresh()
	}
	return c.view.Err()
}

func (c *chat) press(ctx context.Context, k key) {
	c.hint = ""
	switch {
	case k.action == submit:
		c.submit(ctx)
	case k.action == interrupt && c.task != nil:
		if !c.view.IsLive() {
			c.line.set("") // The text arrived with the key, and can't be edited.
		}
		c.cancelTask()
	case k.action == interrupt:
		c.line.set("")
		c.history.rewind()
		c.hint = "To leave, press Ctrl-D or type /exit."
	case k.action == deleteOrLeave && c.line.empty():
		c.leaving = true
	case k.action == escape && len(c.queue) > c.withdrawals:
		c.withdrawals++
	case k.action == complete:
		c.line.before = c.menu.complete(c.line.before)
	case k.action == up:
		c.recall(1)
	case k.action == down:
		c.recall(-1)
	default:
		if err := c.line.press(k); err != nil {
			c.hint = "Not added: " + err.Error()
		}
	}
}

func (c *chat) recall(by int) {
	if text, ok := c.history.step(by, c.line.text()); ok {
		c.line.set(text)
	}
}

// submit sends the line, or runs its command. A line that can't be sent stays in the editor.
func (c *chat) submit(ctx context.Context) {
	var answered bool
	typed := strings.TrimSpace(c.line.text())
	c.hint, answered = c.answer.accept(&c.line)
	if answered || typed == "" {
		return
	}
	if err := c.send(ctx, typed); err != nil {
		c.view.Say("Not sent: " + err.Error())
		if c.view.IsLive() {
			return
		}
	}
	c.line.set("")
	if err := c.history.add(typed); err != nil {
		c.view.Say("Messages won't be kept for the next chat: " + err.Error())
	}
}

func (c *chat) send(ctx context.Context, typed string) (err error) {
	switch {
	case typed == "/exit":
		c.leaving = true
	case typed == "/help":
		c.view.Say(c.menu.help())
	case typed == "/continue" && c.task != nil:
		return coordinator.ErrBusy
	case typed == "/continue":
		c.start(ctx, "")
	case len(c.queue) >= maxQueued:
		return errors.New("too many messages are queued")
	default:
		prompt := typed
		if c.Expand != nil && strings.HasPrefix(typed, "/") {
			prompt, err = c.Expand(typed)
			if err != nil {
				return err
			}
		}
		if strings.TrimSpace(prompt) == "" {
			return errors.New("the command has no text")
		}
		c.queue = append(c.queue, message{typed, prompt})
	}
	return nil
}

func (c *chat) refresh() {
	in := view.Input{Before: c.line.before, After: c.line.after, Hint: cmp.Or(c.hint, c.menu.hint(c.line.before))}
	for _, m := range c.queue {
		in.Queued = append(in.Queued, m.typed)
	}
	_, asking := c.view.Question()
	switch {
	case in.Hint != "" || c.task == nil:
	case c.task.cancelled:
		in.Hint = "Cancelling…"
	case asking:
		in.Hint = "Any other text steers · Ctrl-C cancels"
	case len(c.queue) > 0:
		in.Hint = "Esc withdraws · Ctrl-C cancels"
	default:
		in.Hint = "Enter steers · Ctrl-C cancels"
	}
	c.view.SetInput(in)
}

// maxQueued bounds the messages that wait. Another stays in the editor.
const maxQueued = 32

// A message is a line that was sent: as it was typed, and as the model gets it.
type message struct{ typed, prompt string }

// A task is a call of [coordinator.Agent.Send] in progress.
type task struct {
	cancel context.CancelFunc
	events chan coordinator.Event // closed at the end
	err    error                  // set before events is closed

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
			t.err = err
			if err == nil {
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

// dispatch passes the queued messages to the running task, or else starts a new task with them.
func (c *chat) dispatch(ctx context.Context) {
	if d := c.delivery; d != nil {
		if c.withdrawals > 0 || len(c.queue) > d.messages {
			d.cancel() // The delivery's result shows whether the cancel came in time.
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
