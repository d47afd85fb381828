package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/jsretry"
)

const (
	// maxSilence is how many heartbeats may go missing.
	maxSilence = 3

	lastDeliveryHeader = "Nats-Last-Consumer"
	stalledHeader      = "Nats-Consumer-Stalled"
	statusHeader       = "Status"
	controlStatus      = "100" // a heartbeat, or flow control
)

var errLost = errors.New("the watcher lost its consumer")

// A watcher feeds a mirror. After any gap or silence it reads the whole bucket
// again, whereas NATS's own watcher would go on from its last message, and miss
// the deletions whose markers have expired.
type watcher[T any] struct {
	bucket bucket
	mirror *mirror[T]
	full   func() // called whenever the mirror has caught up
}

// startWatcher returns once the mirror has caught up.
func startWatcher[T any](ctx context.Context, s *Store, b bucket, m *mirror[T]) error {
	full := make(chan struct{})
	w := watcher[T]{bucket: b, mirror: m, full: sync.OnceFunc(func() { close(full) })}
	var failure atomic.Pointer[error]
	stop, err := s.watch(func(ctx context.Context) {
		for round := 0; ctx.Err() == nil && !b.js.Conn().IsClosed(); round++ {
			failure.Store(new(w.follow(ctx)))
			pause(ctx, round)
		}
	})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, b.timing.operation)
	defer cancel()
	select {
	case <-full:
		return nil
	case <-ctx.Done():
		stop()
		return fmt.Errorf("mirror %s: %w", b.name, jsretry.Unavailable(*cmp.Or(failure.Load(), new(ctx.Err()))))
	}
}

// follow reads the bucket from its start through a new consumer, until that fails.
func (w watcher[T]) follow(ctx context.Context) error {
	unseen := w.mirror.revisions() // nil once the mirror has caught up
	f, err := openFeed(ctx, w.bucket)
	if err != nil {
		return err
	}
	defer f.close()
	for pruned := time.Now(); ; {
		if f.idle && unseen != nil {
			if err := w.sweep(ctx, unseen); err != nil {
				return err
			}
			unseen = nil
			w.full()
		}
		if age := w.bucket.timing.marker / 2; time.Since(pruned) > age {
			w.mirror.forget(time.Now().Add(-age), f.reached)
			pruned = time.Now()
		}
		msg, err := f.next(ctx)
		if err != nil {
			return err
		} else if msg != nil {
			key := strings.TrimPrefix(msg.Subject, w.bucket.prefix)
			w.mirror.apply(key, newRecord(f.reached, msg.Header, msg.Data))
			delete(unseen, key)
		}
	}
}

// sweep deletes the keys that the bucket no longer has. It asks the leader,
// because the consumer may be on a server that lags.
func (w watcher[T]) sweep(ctx context.Context, unseen map[string]uint64) error {
	for key, revision := range unseen {
		r, err := w.bucket.read(ctx, key)
		if err != nil {
			return err
		}
		r.revision = cmp.Or(r.revision, revision)
		w.mirror.apply(key, r)
	}
	return nil
}

// A feed is a consumer's messages, without a gap.
type feed struct {
	sub     *nats.Subscription
	silence time.Duration

	heard     time.Time
	delivered uint64 // the number of messages so far
	reached   uint64 // the revision of the last
	idle      bool   // there are no more for now
}

func openFeed(ctx context.Context, b bucket) (*feed, error) {
	conn := b.js.Conn()
	sub, err := conn.SubscribeSync(conn.NewInbox())
	if err != nil {
		return nil, err
	}
	f := &feed{sub: sub, silence: maxSilence * b.timing.heartbeat}
	ctx, cancel := context.WithTimeout(ctx, b.timing.attempt)
	defer cancel()
	consumer, err := b.stream.CreatePushConsumer(ctx, jetstream.ConsumerConfig{
		DeliverSubject: sub.Subject, AckPolicy: jetstream.AckNonePolicy, FlowControl: true, IdleHeartbeat: b.timing.heartbeat,
		MemoryStorage: true, Replicas: 1, InactiveThreshold: 2 * f.silence,
	})
	if err != nil {
		f.close()
		return nil, err
	}
	info := consumer.CachedInfo()
	f.heard, f.idle = time.Now(), info.NumPending == 0 && info.Delivered.Consumer == 0
	return f, nil
}

// next returns the next message, or nil after a heartbeat or flow control.
func (f *feed) next(ctx context.Context) (*nats.Msg, error) {
	ctx, cancel := context.WithTimeout(ctx, f.silence)
	defer cancel()
	msg, err := f.sub.NextMsgWithContext(ctx)
	if err != nil {
		return nil, err
	} else if time.Since(f.heard) > f.silence { // this process was paused
		return nil, errLost
	}
	f.heard = time.Now()
	if msg.Header.Get(statusHeader) != "" {
		return nil, f.control(msg)
	}
	meta, err := msg.Metadata()
	f.delivered++
	if err != nil || meta.Sequence.Consumer != f.delivered {
		return nil, cmp.Or(err, errLost)
	}
	f.reached, f.idle = meta.Sequence.Stream, meta.NumPending == 0
	return msg, nil
}

func (f *feed) control(msg *nats.Msg) error {
	switch {
	case msg.Header.Get(statusHeader) != controlStatus:
		return errLost
	case msg.Reply != "":
		return msg.Respond(nil)
	case msg.Header.Get(lastDeliveryHeader) != strconv.FormatUint(f.delivered, 10):
		return errLost
	case msg.Header.Get(stalledHeader) != "":
		msg.Reply = msg.Header.Get(stalledHeader)
		return msg.Respond(nil)
	}
	f.idle = true
	return nil
}

// close leaves the consumer to the server, which removes one that nobody listens to.
func (f *feed) close() { _ = f.sub.Unsubscribe() }
