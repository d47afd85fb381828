// Package resident declares what a hosted session is to its agent, beyond an
// executor. Its sandbox outlives the coordinator, on a machine that may fail,
// and its messages wait in its record.
package resident

import "context"

// An Executor is a hosted session's. An agent that has one takes its messages
// from Mail, and goes on with whatever its log shows to be unfinished.
//
// The type parameters stand for the types of those names in package coordinator,
// which imports this one.
type Executor[Job, Result, Event any] interface {
	Execute(ctx context.Context, job Job) (Result, error)

	// Adopt waits for the result of a job that an earlier coordinator sent. It
	// never starts the job: one that can't be found is interrupted.
	Adopt(ctx context.Context, job Job) (Result, error)

	// JobID names the script that Exec is about to run, so that the session can
	// find its result in the log after a crash.
	JobID() string

	// Mail returns the user's message that follows the first taken, if there is
	// one yet. Since the log says how many are taken, each is delivered once.
	Mail(taken int) (text string, ok bool)

	// Save makes the files durable. It is called before a task's last event,
	// while no script runs.
	Save(ctx context.Context) error

	// Check returns a WorkspaceLost or a Nudge for the log and the model, or nil.
	// It is called before each of the main agent's turns, while no script runs.
	// If it moves the files to another sandbox, it calls leaving first.
	Check(ctx context.Context, leaving func()) Event
}
