package session

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/size"
)

const (
	// maxInbox bounds the waiting messages as JSON, so that a record fits in one NATS message.
	maxInbox   = 768 * size.KiB
	maxWaiting = 64

	keptRequests = 16
)

// An Inbox holds the user's messages until the log has them. They are numbered
// from the start of the session, so the log's count of messages says which is
// next, however far the record lags behind the log.
type Inbox struct {
	Delivered int      `json:"taken,omitempty"`   // the number of messages that are known to be in the log
	Waiting   []string `json:"waiting,omitempty"` // the messages that follow those

	// CancelAt, unless it is 0, cancels the task that has this many messages.
	CancelAt int `json:"cancel,omitempty"`

	// Requests are the ids of the requests that posted the newest messages.
	Requests []string `json:"requests,omitempty"`
}

// Has reports whether a request has posted its message already.
func (in *Inbox) Has(request string) bool { return slices.Contains(in.Requests, request) }

// Post adds a message, unless it is too large or the inbox is full. request may be "".
func (in *Inbox) Post(text, request string) error {
	if jsonSize(text) > maxInbox {
		return fault.TooLarge.Errorf("the message is over %s as JSON: put long material in a file", size.Format(maxInbox))
	}
	if len(in.Waiting) >= maxWaiting || jsonSize(in.Waiting...)+jsonSize(text) > maxInbox {
		return fault.Exhausted.Errorf("too many messages are waiting for the task's next turn").After(5 * time.Second)
	}
	in.Waiting = append(in.Waiting, text)
	if request != "" {
		in.Requests = append(in.Requests[max(0, len(in.Requests)-keptRequests+1):], request)
	}
	return nil
}

// Cancel marks every message so far as part of a cancelled task.
func (in *Inbox) Cancel() { in.CancelAt = in.Delivered + len(in.Waiting) }

// Next returns the message that follows the first delivered ones. A cancelled
// task gets no message that was posted after the cancel.
func (in *Inbox) Next(delivered int) (string, bool) {
	i := delivered - in.Delivered
	if i < 0 || i >= len(in.Waiting) || in.CancelAt != 0 && delivered >= in.CancelAt {
		return "", false
	}
	return in.Waiting[i], true
}

// Acknowledge removes the messages that the log has, given how many it has.
func (in *Inbox) Acknowledge(delivered int) {
	n := min(max(delivered-in.Delivered, 0), len(in.Waiting))
	in.Delivered, in.Waiting = in.Delivered+n, in.Waiting[n:]
}

// FinishTask is [Inbox.Acknowledge] at the end of a task. It clears the cancel
// once every message that the cancel covers is in the log.
func (in *Inbox) FinishTask(delivered int) {
	in.Acknowledge(delivered)
	if delivered >= in.CancelAt {
		in.CancelAt = 0
	}
}

func jsonSize(texts ...string) (n int) {
	for _, text := range texts {
		data, _ := json.Marshal(text) // a string always marshals
		n += len(data)
	}
	return n
}
