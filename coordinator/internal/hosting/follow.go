package hosting

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/coordinator/internal/eventlog"
	"github.com/berth/berth/coordinator/internal/session"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/size"
)

const (
	// seqHeader, on a live message, is the seq of the last stored event. The
	// message's body, if it has one, is a delta that follows that event.
	seqHeader = "Berth-Seq"

	// A follower that is this far behind loses live messages.
	liveMessages = 4096
	liveBytes    = 2 * size.MiB

	// followInterval is how long a lost live message can delay a stored event.
	followInterval = 2 * time.Second

	maxPage = 8 * size.MiB
)

// An Event is an event's JSON, on one line. A delta has no Seq.
type Event = eventlog.Entry

func liveSubject(ref session.Ref) string { return "berth.live." + ref.Session }

// Events returns at most limit stored events, from after the given one.
func (s *Service) Events(ctx context.Context, ref session.Ref, after uint64, limit int) ([]Event, error) {
	if _, err := s.records.Visible(ctx, ref); err != nil {
		return nil, err
	}
	var events []Event
	reader, bytes := s.events.Read(ref.Session, after), 0
	for len(events) < limit && bytes < maxPage {
		event, ok, err := reader.Next(ctx)
		if !ok {
			return events, err
		}
		events, bytes = append(events, event), bytes+len(event.JSON)
	}
	return events, nil
}

// Follow yields the stored events after the given one, and then new events and
// deltas as they come, until ctx ends or the session is deleted. Stored events
// are always read from the log, so a slow reader loses only deltas. It calls
// listening first, at the point from which deltas are kept for it.
func (s *Service) Follow(ctx context.Context, ref session.Ref, after uint64, listening func()) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		f := follower{service: s, ref: ref, reader: s.events.Read(ref.Session, after), yield: yield}
		if err := f.run(ctx, listening); !errors.Is(err, errStreamEnded) && ctx.Err() == nil {
			yield(Event{}, err)
		}
	}
}

var errStreamEnded = errors.New("the stream has ended")

// A follower reads stored events from the log, whenever a live message says that there are more.
type follower struct {
	service *Service
	ref     session.Ref
	reader  *eventlog.Reader
	yield   func(Event, error) bool
}

func (f *follower) run(ctx context.Context, listening func()) error {
	if _, err := f.service.records.Visible(ctx, f.ref); err != nil {
		return err
	}
	live, err := f.service.config.Conn.SubscribeSync(liveSubject(f.ref))
	if err != nil {
		return fmt.Errorf("follow the session: %w", err)
	}
	defer func() { _ = live.Unsubscribe() }()          // fails only if the connection has closed
	_ = live.SetPendingLimits(liveMessages, liveBytes) // fails only for a limit of zero
	listening()

	for {
		if err := f.catchUp(ctx, math.MaxUint64); err != nil {
			return err
		}
		if err := f.listen(ctx, live); err != nil {
			return err
		}
		if _, err := f.service.records.Lookup(ctx, f.ref); errors.Is(err, fault.NotFound) {
			return errStreamEnded
		}
	}
}

// listen follows live messages, until they pause or some are lost.
func (f *follower) listen(ctx context.Context, live *nats.Subscription) error {
	for {
		wait, cancel := context.WithTimeout(ctx, followInterval)
		msg, err := live.NextMsgWithContext(wait)
		cancel()
		if errors.Is(err, nats.ErrSlowConsumer) || errors.Is(err, context.DeadlineExceeded) {
			return ctx.Err()
		} else if err != nil {
			return fmt.Errorf("follow the session: %w", err)
		}
		seq, _ := strconv.ParseUint(msg.Header.Get(seqHeader), 10, 64)
		if err := f.catchUp(ctx, seq); err != nil {
			return err
		}
		// A delta that later events have overtaken would come out of order.
		if len(msg.Data) > 0 && seq == f.reader.After() && !f.yield(Event{JSON: msg.Data}, nil) {
			return errStreamEnded
		}
	}
}

// catchUp yields the stored events up to seq.
func (f *follower) catchUp(ctx context.Context, seq uint64) error {
	for f.reader.After() < seq {
		event, ok, err := f.reader.Next(ctx)
		if !ok {
			return err
		}
		if !f.yield(event, nil) {
			return errStreamEnded
		}
	}
	return nil
}
