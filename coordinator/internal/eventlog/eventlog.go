// Package eventlog owns how a session's events are kept in JetStream.
//
// Each session is one subject of one stream. An event is its JSON, in as many
// messages as it needs; each has a header that says which part it is. An owner
// that takes a session over writes a fence, which is a message with no parts.
package eventlog

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/jsretry"
	"github.com/berth/berth/internal/size"
)

const (
	streamName    = "BERTH_EVENTS"
	subjectPrefix = "berth.events."

	partHeader   = "Berth-Part"
	seqHeader    = "Berth-Seq"
	epochHeader  = "Berth-Epoch"
	writerHeader = "Berth-Writer"

	partFormat = "%d/%d"
	partSize   = 512 * size.KiB
)

// policy retries for several times as long as the election of a new leader takes.
var policy = jsretry.Policy{Attempt: 2 * time.Second, Total: 25 * time.Second, Backoff: time.Millisecond}

// A Stream holds the logs of any number of sessions.
type Stream struct {
	js     jetstream.JetStream
	stream jetstream.Stream
}

// OpenStream opens the stream, and creates it if there is none.
func OpenStream(ctx context.Context, js jetstream.JetStream, replicas int) (*Stream, error) {
	stream, err := jsretry.Do(ctx, policy, func(ctx context.Context) (jetstream.Stream, error) {
		return js.CreateOrUpdateStream(ctx, jetstream.StreamConfig{
			Name: streamName, Subjects: []string{subjectPrefix + "*"}, Storage: jetstream.FileStorage, Replicas: replicas,
		})
	})
	if err != nil {
		return nil, fmt.Errorf("open the event log: %w", err)
	}
	return &Stream{js, stream}, nil
}

// Purge removes a session's log, which also fences its writer out.
func (s *Stream) Purge(ctx context.Context, session string) error {
	_, err := jsretry.Do(ctx, policy, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, s.stream.Purge(ctx, jetstream.WithPurgeSubject(subjectPrefix+session))
	})
	if err != nil {
		return fmt.Errorf("purge the event log: %w", err)
	}
	return nil
}

// A label is what a message's headers say.
type label struct {
	seq         uint64 // of the event; for a fence, of the next one
	part, parts int    // from 1; both 0 for a fence
	epoch       uint64
	writer      string
}

func (l label) header() nats.Header {
	return nats.Header{
		partHeader:   {fmt.Sprintf(partFormat, l.part, l.parts)},
		seqHeader:    {strconv.FormatUint(l.seq, 10)},
		epochHeader:  {strconv.FormatUint(l.epoch, 10)},
		writerHeader: {l.writer},
	}
}

// endsEvent reports whether the message is an event's last part.
func (l label) endsEvent() bool { return l.parts > 0 && l.part == l.parts }

// A message is one stored piece of a log. The zero value stands for none.
type message struct {
	label
	at   uint64 // the stream's sequence
	data []byte
}

// next returns a session's first message after the stream's sequence at.
func (s *Stream) next(ctx context.Context, session string, at uint64) (message, error) {
	return decode(jsretry.Do(ctx, policy, func(ctx context.Context) (*jetstream.RawStreamMsg, error) {
		return s.stream.GetMsg(ctx, at+1, jetstream.WithGetMsgSubject(subjectPrefix+session))
	}))
}

func (s *Stream) last(ctx context.Context, session string) (message, error) {
	return decode(jsretry.Do(ctx, policy, func(ctx context.Context) (*jetstream.RawStreamMsg, error) {
		return s.stream.GetLastMsgForSubject(ctx, subjectPrefix+session)
	}))
}

func decode(raw *jetstream.RawStreamMsg, err error) (message, error) {
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return message{}, nil
	} else if err != nil {
		return message{}, fmt.Errorf("read the event log: %w", err)
	}
	m := message{label: label{writer: raw.Header.Get(writerHeader)}, at: raw.Sequence, data: raw.Data}
	var errs [3]error
	_, errs[0] = fmt.Sscanf(raw.Header.Get(partHeader), partFormat, &m.part, &m.parts)
	m.seq, errs[1] = strconv.ParseUint(raw.Header.Get(seqHeader), 10, 64)
	m.epoch, errs[2] = strconv.ParseUint(raw.Header.Get(epochHeader), 10, 64)
	if err := errors.Join(errs[:]...); err != nil {
		return message{}, fmt.Errorf("message %d of the event log is damaged: %w", raw.Sequence, err)
	}
	return m, nil
}

// An Entry is a stored event.
type Entry struct {
	Seq  uint64
	JSON json.RawMessage
}

// A Reader walks a session's log. It holds nothing on the server, so it needs
// no closing, and a slow one costs nobody anything.
type Reader struct {
	stream  *Stream
	session string

	after  uint64 // the last event that was read or passed over
	at     uint64 // the stream's sequence to go on after
	placed bool
}

// Read returns a reader of the events that follow the one numbered after.
func (s *Stream) Read(session string, after uint64) *Reader {
	return &Reader{stream: s, session: session, after: after, placed: after == 0}
}

// After returns the number of the last event that the reader is past.
func (r *Reader) After() uint64 { return r.after }

// Next returns the next event, if it has been stored yet. It passes over the
// parts of an event that a crash left unfinished, which was never acknowledged.
func (r *Reader) Next(ctx context.Context) (entry Entry, ok bool, err error) {
	if err := r.seek(ctx); err != nil {
		return Entry{}, false, err
	}
	var data []byte
	for at := r.at; ; {
		m, err := r.stream.next(ctx, r.session, at)
		if err != nil || m.at == 0 {
			return Entry{}, false, err
		}
		at = m.at
		if m.part <= 1 {
			data = nil
		}
		data = append(data, m.data...)
		if !m.endsEvent() {
			continue
		}
		r.at = at
		if m.seq > r.after {
			r.after = m.seq
			return Entry{m.seq, data}, true, nil
		}
	}
}

// seek finds the first message to read by binary search, since events' numbers rise
// with the stream's sequence.
func (r *Reader) seek(ctx context.Context) error {
	if r.placed {
		return nil
	}
	last, err := r.stream.last(ctx, r.session)
	if err != nil {
		return err
	}
	low, high := uint64(0), last.at
	if last.seq <= r.after {
		low = high
	}
	for low < high {
		middle := low + (high-low)/2
		switch m, err := r.stream.next(ctx, r.session, middle); {
		case err != nil:
			return err
		case m.at != 0 && m.seq <= r.after:
			low = m.at
		default:
			high = middle
		}
	}
	r.at, r.placed = low, true
	return nil
}
