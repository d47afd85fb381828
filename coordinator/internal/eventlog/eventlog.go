// Package eventlog owns how a session's events are kept in JetStream.
//
// Each session is one subject of one stream. An event is its JSON, in as many
// messages as it needs; each has a header that says which part it is.
package eventlog

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/internal/size"
)

const (
	streamName    = "BERTH_EVENTS"
	subjectPrefix = "berth.events."

	partHeader = "Berth-Part"
	partFormat = "%d/%d" // this part, from 1, and how many there are
	partSize   = 512 * size.KiB
)

// ErrFenced is returned by Append when someone else has written to the log.
var ErrFenced = errors.New("another process has taken over the session")

// A Log is a [coordinator.Log] in JetStream.
type Log struct {
	js      jetstream.JetStream
	stream  jetstream.Stream
	session string
	subject string

	mu   sync.Mutex
	last uint64 // the stream's sequence of the subject's last message
}

// Open returns a session's log, and creates the stream if there is none.
func Open(ctx context.Context, conn *nats.Conn, session string) (*Log, error) {
	js, err := jetstream.New(conn)
	if err != nil {
		return nil, fmt.Errorf("open the event log: %w", err)
	}
	l := &Log{js: js, session: session, subject: subjectPrefix + session}
	l.stream, err = js.CreateStream(ctx, jetstream.StreamConfig{
		Name: streamName, Subjects: []string{subjectPrefix + "*"}, Storage: jetstream.FileStorage,
	})
	if err != nil {
		return nil, fmt.Errorf("open the event log: %w", err)
	}
	switch last, err := l.stream.GetLastMsgForSubject(ctx, l.subject); {
	case err == nil:
		l.last = last.Sequence
	case !errors.Is(err, jetstream.ErrMsgNotFound):
		return nil, fmt.Errorf("find the end of the event log: %w", err)
	}
	return l, nil
}

// Session implements [coordinator.Log].
func (l *Log) Session() string { return l.session }

// Append implements [coordinator.Log]. Every write names the message that it
// expects to follow, so a second writer is refused rather than interleaved.
func (l *Log) Append(ctx context.Context, event coordinator.Event) error {
	data, err := json.Marshal(event)
	if err != nil {
		return fmt.Errorf("encode event: %w", err)
	}
	parts := slices.Collect(slices.Chunk(data, partSize))

	l.mu.Lock()
	defer l.mu.Unlock()
	for i, part := range parts {
		msg := &nats.Msg{Subject: l.subject, Data: part, Header: nats.Header{partHeader: {fmt.Sprintf(partFormat, i+1, len(parts))}}}
		ack, err := l.js.PublishMsg(ctx, msg, jetstream.WithExpectLastSequencePerSubject(l.last))
		if apiErr, ok := errors.AsType[*jetstream.APIError](err); ok && apiErr.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequence {
			err = ErrFenced
		}
		if err != nil {
			return fmt.Errorf("append to the event log: %w", err)
		}
		l.last = ack.Sequence
	}
	return nil
}

// Events implements [coordinator.Log]. It passes over the parts of an event
// that a crash left unfinished, which was never acknowledged.
func (l *Log) Events(ctx context.Context) iter.Seq2[coordinator.Event, error] {
	return func(yield func(coordinator.Event, error) bool) {
		var data []byte
		for next := uint64(1); ; {
			msg, err := l.stream.GetMsg(ctx, next, jetstream.WithGetMsgSubject(l.subject))
			if errors.Is(err, jetstream.ErrMsgNotFound) {
				return
			}
			var part, parts int
			if err == nil {
				_, err = fmt.Sscanf(msg.Header.Get(partHeader), partFormat, &part, &parts)
			}
			if err != nil {
				yield(nil, fmt.Errorf("read the event log: %w", err))
				return
			}
			next = msg.Sequence + 1
			if part == 1 {
				data = data[:0]
			}
			if data = append(data, msg.Data...); part < parts {
				continue
			}
			if event, err := coordinator.UnmarshalEvent(data); !yield(event, err) || err != nil {
				return
			}
		}
	}
}
