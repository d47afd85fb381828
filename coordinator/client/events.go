package client

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"strconv"
	"time"

	"golang.org/x/time/rate"

	"github.com/berth/berth/coordinator/internal/event"
	"github.com/berth/berth/internal/size"
)

const (
	// maxSilence is three of the service's keep-alives.
	maxSilence = 45 * time.Second

	// reconnectInterval slows a client whose streams keep ending at once.
	reconnectInterval = 250 * time.Millisecond

	maxEvent = 256 * size.MiB
)

// An EventPage is some of a session's stored events, oldest first.
type EventPage struct {
	Events []event.Event

	// Next is the next page's after. There is no more, for now, once Events is empty.
	Next uint64
}

// Events returns stored events whose Seq is above after. A limit of 0 is the
// service's default, and a page of large events may have fewer.
func (c *Client) Events(ctx context.Context, session string, after uint64, limit int) (EventPage, error) {
	raw, err := call[struct {
		Events []json.RawMessage `json:"events"`
		Next   uint64            `json:"next"`
	}](ctx, c, request{method: http.MethodGet, path: sessionRoute(session, "events"), query: page(strconv.FormatUint(after, 10), limit)})
	if err != nil {
		return EventPage{}, err
	}
	events := make([]event.Event, len(raw.Events))
	for i, data := range raw.Events {
		if events[i], err = event.Unmarshal(data); err != nil {
			return EventPage{}, err
		}
	}
	return EventPage{Events: events, Next: raw.Next}, nil
}

// Follow yields the stored events whose Seq is above after, and then events as
// they happen, deltas included. It reconnects, and neither misses nor repeats a
// stored event; deltas from the time in between are lost.
//
// It goes on from task to task until the caller leaves the loop, or until it
// yields an error: that of ctx, a 404 once the session is deleted, or why the
// service could not be reached again.
func (c *Client) Follow(ctx context.Context, session string, after uint64) iter.Seq2[event.Event, error] {
	return func(yield func(event.Event, error) bool) {
		f := follower{client: c, session: session, after: after, yield: yield}
		pace := rate.NewLimiter(rate.Every(reconnectInterval), 2)
		for {
			err := sleep(ctx, pace.Reserve().Delay())
			if err == nil {
				err = f.connect(ctx)
			}
			if f.left {
				return
			}
			if err != nil {
				yield(nil, err)
				return
			}
		}
	}
}

// A follower is one loop over [Client.Follow].
type follower struct {
	client  *Client
	session string
	after   uint64
	yield   func(event.Event, error) bool
	left    bool
}

// connect yields the events of one connection. Losing it is no error.
func (f *follower) connect(ctx context.Context) error {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	body, err := f.client.open(ctx, request{
		method: http.MethodGet,
		path:   sessionRoute(f.session, "events"),
		header: http.Header{"Accept": {"text/event-stream"}, "Last-Event-Id": {strconv.FormatUint(f.after, 10)}},
	})
	if err != nil {
		return err
	}
	defer body.Close()

	lines := bufio.NewScanner(idleTimeoutReader{body, hangUp})
	lines.Buffer(nil, maxEvent)
	var data []byte
	for lines.Scan() {
		if field, ok := bytes.CutPrefix(lines.Bytes(), []byte("data:")); ok {
			data = append(data, field...)
		}
		if len(lines.Bytes()) > 0 || data == nil {
			continue // An event is complete only at its blank line.
		}
		e, err := event.Unmarshal(data)
		if err != nil {
			return err
		}
		data, f.after = nil, max(f.after, e.Head().Seq)
		f.left = !f.yield(e, nil)
		if f.left {
			return nil
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("the event after %d is larger than %s", f.after, size.Format(maxEvent))
	}
	return nil
}

// An idleTimeoutReader closes a connection that has gone silent.
type idleTimeoutReader struct {
	r      io.Reader
	hangUp func()
}

func (r idleTimeoutReader) Read(p []byte) (int, error) {
	defer time.AfterFunc(maxSilence, r.hangUp).Stop()
	return r.r.Read(p)
}
