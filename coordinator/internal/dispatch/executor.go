// Package dispatch owns the coordinator's side of a job: it keeps a session's
// sandbox running, publishes scripts to it, and brings back exactly one result
// for each, whatever the sandbox does.
package dispatch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/bus"
	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/internal/control"
	"github.com/berth/berth/internal/id"
	"github.com/berth/berth/internal/size"
)

// ErrClosed is returned by an [Executor] that has been closed.
var ErrClosed = errors.New("the session is closed")

// A Node starts and stops the containers of one session.
type Node interface {
	// Start starts a container, or attaches to one that is running, under an
	// id that is new each time. env is added to the settings' environment.
	Start(ctx context.Context, id bus.SandboxID) (env map[string]string, err error)

	Stop(ctx context.Context, id bus.SandboxID) error

	// Poll returns the session's connections since it was last called, and
	// whether the sandbox has ended. An error says nothing of the sandbox,
	// unless it is [fault.Fenced].
	Poll(ctx context.Context, id bus.SandboxID) (control.Polled, error)
}

// An Executor is a [coordinator.Executor] over NATS.
type Executor struct {
	conn     *nats.Conn
	node     Node
	settings bus.Settings

	turn    chan struct{} // a lock on the fields below that a context can stop waiting for
	current *sandbox
	closed  bool
}

// New returns an executor, which starts a sandbox when it first needs one.
func New(conn *nats.Conn, node Node, settings bus.Settings) *Executor {
	settings.Limits = settings.Limits.WithDefaults()
	return &Executor{conn: conn, node: node, settings: settings, turn: make(chan struct{}, 1)}
}

// Start returns when a sandbox is ready for jobs.
func (e *Executor) Start(ctx context.Context) error {
	_, err := e.sandbox(ctx)
	return err
}

// Execute implements [coordinator.Executor].
func (e *Executor) Execute(ctx context.Context, job coordinator.Job) (coordinator.Result, error) {
	job.ID = cmp.Or(job.ID, id.New())
	if !id.Valid(job.ID) {
		return coordinator.Result{}, fmt.Errorf("job id %q must be up to 64 lower-case letters, digits and hyphens", job.ID)
	}
	if n, limit := scriptSize(job), e.settings.Limits.Script; n > limit {
		return ended(coordinator.StatusError, fmt.Sprintf(
			"The script and its text are %s together, over the limit of %s (--script-limit). Split the work.",
			size.Format(n), size.Format(limit))), nil
	}

	s, err := e.sandbox(ctx)
	select {
	case <-ctx.Done():
		return ended(coordinator.StatusCancelled, "The script was cancelled before it started."), nil
	default:
	}
	if err != nil {
		return coordinator.Result{}, err
	}
	start := time.Now()
	result, err := s.execute(ctx, job)
	result.DurationMS = time.Since(start).Milliseconds()
	return result, err
}

// sandbox returns the session's sandbox, and replaces one that has ended.
func (e *Executor) sandbox(ctx context.Context) (*sandbox, error) {
	select {
	case e.turn <- struct{}{}:
		defer func() { <-e.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	switch {
	case e.closed:
		return nil, ErrClosed
	case e.current != nil && e.current.life.Err() == nil:
		return e.current, nil
	case e.current != nil:
		if err := e.current.stop(); err != nil {
			return nil, err
		}
	}
	var err error
	e.current, err = startSandbox(ctx, e.conn, e.node, e.settings)
	return e.current, err
}

// Close stops the sandbox, which interrupts running jobs. It may be called twice.
func (e *Executor) Close() error {
	e.turn <- struct{}{}
	defer func() { <-e.turn }()
	e.closed = true
	if e.current == nil {
		return nil
	}
	return e.current.stop()
}

// Detach lets go of the sandbox, and leaves its container and jobs as they are.
func (e *Executor) Detach() {
	e.turn <- struct{}{}
	defer func() { <-e.turn }()
	if e.closed = true; e.current != nil {
		_ = e.current.gone.Unsubscribe()
		_ = e.current.link.Close()
		e.current.end(ErrClosed)
		e.current = nil
	}
}

// Step does one step of a transfer.
func (e *Executor) Step(ctx context.Context, step bus.Transfer) (bus.Transferred, error) {
	s, err := e.sandbox(ctx)
	if err != nil {
		return bus.Transferred{}, err
	}
	answers := make(chan bus.Transferred, 1)
	s.steps.Store(step.ID, answers)
	defer s.steps.Delete(step.ID)
	for {
		if err := s.link.Send(bus.Down{Transfer: &step}); err != nil || step.Abort {
			return bus.Transferred{}, err
		}
		select {
		case answer := <-answers:
			if answer.Step == step.Step {
				return answer, nil
			}
		case <-time.After(2 * time.Second):
		case <-s.life.Done():
			return bus.Transferred{}, context.Cause(s.life)
		case <-ctx.Done():
			return bus.Transferred{}, ctx.Err()
		}
	}
}

func scriptSize(job coordinator.Job) int64 {
	n := len(job.Script)
	for name, text := range job.Text {
		n += len(name) + len(text)
	}
	return int64(n)
}

// ended returns a result that the coordinator has to write itself.
func ended(status coordinator.Status, why string) coordinator.Result {
	return coordinator.Result{Status: status, Output: "[" + why + "]\n"}
}
