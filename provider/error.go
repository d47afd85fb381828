package provider

import "time"

// An Error is a failed attempt to get a reply.
type Error struct {
	// Message names the cause and, where a setting is at fault, the setting.
	// It never holds a key.
	Message string

	// Status is the HTTP status, or 0 when the failure had none.
	Status int

	// Temporary reports that the same request may succeed later.
	Temporary bool

	// Overflow reports that the request is too long for the model's context.
	Overflow bool

	// RetryAfter is how long the service asked callers to wait, or 0.
	RetryAfter time.Duration

	// Err is the underlying error, if there is one.
	Err error

	refuses feature // what the service named as the cause
}

func (e *Error) Error() string { return e.Message }

func (e *Error) Unwrap() error { return e.Err }
