package hosting

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/size"
)

const (
	// maxMail bounds the waiting messages as JSON, so that a record fits in one NATS message.
	maxMail    = 768 * size.KiB
	maxWaiting = 64

	keptRequests = 16
)

// mail is the user's messages on their way to the log. They are numbered from
// the start of the session, so the log's count of messages says which is next.
type mail struct {
	Taken   int      `json:"taken,omitempty"`   // messages that are known to be in the log
	Waiting []string `json:"waiting,omitempty"` // those that follow

	// Cancel, unless it is 0, cancels the task that has this many messages.
	Cancel int `json:"cancel,omitempty"`

	// Requests are those that posted the newest messages.
	Requests []string `json:"requests,omitempty"`
}

// has reports whether a request has posted its message already.
func (m *mail) has(request string) bool { return slices.Contains(m.Requests, request) }

func (m *mail) post(text, request string) error {
	if jsonSize(text) > maxMail {
		return fault.TooLarge.Errorf("the message is over %s as JSON: put long material in a file", size.Format(maxMail))
	}
	if len(m.Waiting) >= maxWaiting || jsonSize(m.Waiting...)+jsonSize(text) > maxMail {
		return fault.Exhausted.Errorf("too many messages are waiting for the task's next turn").After(5 * time.Second)
	}
	m.Waiting = append(m.Waiting, text)
	if request != "" {
		m.Requests = append(m.Requests[max(0, len(m.Requests)-keptRequests+1):], request)
	}
	return nil
}

// cancel marks every message so far as part of a cancelled task.
func (m *mail) cancel() { m.Cancel = m.Taken + len(m.Waiting) }

// next returns the message after the first taken. A cancelled task gets none
// that came after the cancel.
func (m *mail) next(taken int) (string, bool) {
	i := taken - m.Taken
	if i < 0 || i >= len(m.Waiting) || m.Cancel != 0 && taken >= m.Cancel {
		return "", false
	}
	return m.Waiting[i], true
}

// drop forgets the messages that the log has, which are the first taken.
func (m *mail) drop(taken int) {
	n := min(max(taken-m.Taken, 0), len(m.Waiting))
	m.Taken, m.Waiting = m.Taken+n, m.Waiting[n:]
}

// settle notes that a task has ended with that many messages in the log.
func (m *mail) settle(taken int) {
	if m.drop(taken); taken >= m.Cancel {
		m.Cancel = 0
	}
}

func jsonSize(texts ...string) (n int) {
	for _, text := range texts {
		data, _ := json.Marshal(text) // a string always marshals
		n += len(data)
	}
	return n
}
