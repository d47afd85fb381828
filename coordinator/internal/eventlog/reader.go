package eventlog

import (
	"context"
	"encoding/json"
)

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
	if err := r.place(ctx); err != nil {
		return Entry{}, false, err
	}
	var data []byte
	for at := r.at; ; {
		m, err := r.stream.next(ctx, r.session, at)
		if err != nil || m.at == 0 {
			return Entry{}, false, err
		}
		if at = m.at; m.part <= 1 {
			data = nil
		}
		if data = append(data, m.data...); !m.endsEvent() {
			continue
		}
		if r.at = at; m.seq > r.after {
			r.after = m.seq
			return Entry{m.seq, data}, true, nil
		}
	}
}

// place finds where to start, by bisection, since events' numbers rise with the stream's.
func (r *Reader) place(ctx context.Context) error {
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
