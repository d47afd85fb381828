package store

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/id"
	"github.com/berth/berth/internal/jsretry"
	"github.com/berth/berth/internal/size"
)

const (
	maxKey   = 512
	maxValue = size.MiB - 4*size.KiB // the rest of a message is for its headers

	operationHeader = "KV-Operation"
)

var (
	keyPattern = regexp.MustCompile(`^[\w/=-]+(\.[\w/=-]+)*$`)

	errStale = errors.New("the key has another revision")
)

func validKey(key string) bool { return len(key) <= maxKey && keyPattern.MatchString(key) }

// A record is a key's latest message. The zero record stands for a key with no message.
type record struct {
	revision uint64
	data     []byte // nil unless the key has a value
	lineage  string
}

func newRecord(revision uint64, header nats.Header, data []byte) record {
	if len(data) == 0 { // a deletion marker, since JSON is never empty
		data = nil
	}
	return record{revision: revision, data: data, lineage: header.Get(lineageHeader)}
}

func (r record) exists() bool { return r.data != nil }

// A bucket is the stream under a table. It has the layout of NATS's key-value
// buckets, whose own client can neither add headers nor read from the leader.
type bucket struct {
	js      jetstream.JetStream
	stream  jetstream.Stream
	name    string
	prefix  string // of the keys' subjects
	timing  timing
	writers *writerIDs
}

func subjectPrefix(table string) string { return "$KV.BERTH_" + table + "." }

func bucketConfig(table string, opts TableOptions, timing timing) jetstream.StreamConfig {
	config := jetstream.StreamConfig{
		Name: "KV_BERTH_" + table, Subjects: []string{subjectPrefix(table) + ">"},
		Storage: jetstream.FileStorage, MaxMsgsPerSubject: 1, MaxAge: opts.TTL, Discard: jetstream.DiscardNew,
		AllowRollup: true, DenyDelete: true, AllowMsgTTL: true,
	}
	if opts.TTL > 0 && opts.Mirror {
		config.SubjectDeleteMarkerTTL = timing.marker // an expiry leaves a marker, for the mirrors
	}
	return config
}

func newBucket(s *Store, table string, stream jetstream.Stream) bucket {
	return bucket{js: s.js, stream: stream, name: table, prefix: subjectPrefix(table), timing: s.timing, writers: &writerIDs{}}
}

// read returns a key's latest record from the stream's leader.
func (b bucket) read(ctx context.Context, key string) (record, error) {
	return retry(ctx, b.timing, "read "+b.name, func(ctx context.Context) (record, error) {
		msg, err := b.stream.GetLastMsgForSubject(ctx, b.prefix+key)
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			return record{}, nil
		} else if err != nil {
			return record{}, err
		}
		return newRecord(msg.Sequence, msg.Header, msg.Data), nil
	})
}

// keys asks the leader for the keys under prefix that have a value or a marker.
func (b bucket) keys(ctx context.Context, prefix string) ([]string, error) {
	return retry(ctx, b.timing, "list "+b.name, func(ctx context.Context) (keys []string, err error) {
		info, err := b.stream.Info(ctx, jetstream.WithSubjectFilter(b.prefix+prefix+">"))
		if err != nil {
			return nil, err
		} else if info.Cluster != nil && info.Cluster.Leader == "" {
			return nil, jsretry.ErrNoLeader
		}
		for subject := range info.State.Subjects {
			keys = append(keys, strings.TrimPrefix(subject, b.prefix))
		}
		slices.Sort(keys)
		return keys, nil
	})
}

// swap replaces old with data, or with a marker if data is nil. After errStale,
// the write has not taken effect and never will.
func (b bucket) swap(ctx context.Context, key string, old record, data []byte) (record, error) {
	if len(data) > maxValue {
		return record{}, fault.TooLarge.Errorf("a value in %s may have %s at most", b.name, size.Format(maxValue))
	}
	writer := b.writers.take()
	defer b.writers.release(writer)
	write := writer + id.New()
	msg := &nats.Msg{Subject: b.prefix + key, Data: data, Header: nats.Header{
		lineageHeader:                       {old.successor(writer, write)},
		jetstream.ExpectedLastSubjSeqHeader: {strconv.FormatUint(old.revision, 10)},
	}}
	if data == nil {
		msg.Header.Set(operationHeader, "PURGE")
		msg.Header.Set(jetstream.MsgTTLHeader, b.timing.marker.String())
	}

	for sent := 0; ; {
		ack, err := retry(ctx, b.timing, "write "+b.name, func(ctx context.Context) (*jetstream.PubAck, error) {
			sent++
			return b.js.PublishMsg(ctx, msg)
		})
		switch {
		case err == nil:
			return newRecord(ack.Sequence, msg.Header, data), nil
		case !wrongRevision(err):
			return record{}, err
		case sent == 1:
			return record{}, errStale
		}

		// The newer revision may be an earlier attempt at this same write.
		latest, err := b.read(ctx, key)
		if err != nil {
			return record{}, err
		} else if latest.revision != old.revision {
			revision, err := latest.trace(write, old)
			return newRecord(revision, msg.Header, data), err
		}
		pause(ctx, sent) // a cluster is still agreeing on someone's write
	}
}

func wrongRevision(err error) bool {
	api, ok := errors.AsType[*jetstream.APIError](err)
	return ok && (api.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequence || api.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequenceConstant)
}

// A record's lineage is a header that tells a writer which got no acknowledgement
// whether its write took effect, however many writes have followed. It lists the
// id of the record's own write, and then the latest write of each other writer
// id, with its revision: "write 17:write 9:write".
const (
	lineageHeader = "Berth-Writes"
	maxLineage    = 32
)

// writerIDs is a pool of ids. Each is used by one write at a time, as the prefix of
// that write's id, so there are only as many as there have been concurrent writes.
type writerIDs struct {
	mu   sync.Mutex
	free []string
}

func (w *writerIDs) take() (writer string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	last := len(w.free) - 1
	if last < 0 {
		return id.New()
	}
	writer, w.free = w.free[last], w.free[:last]
	return writer
}

func (w *writerIDs) release(writer string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.free = append(w.free, writer)
}

// writes returns r's lineage as "revision:write", newest first.
func (r record) writes() []string {
	if r.lineage == "" {
		return nil
	}
	return strings.Fields(strconv.FormatUint(r.revision, 10) + ":" + r.lineage)
}

// successor returns the lineage of a write that replaces r.
func (r record) successor(writer, write string) string {
	others := slices.DeleteFunc(r.writes(), func(entry string) bool { return strings.Contains(entry, ":"+writer) })
	return strings.Join(append([]string{write}, others[:min(len(others), maxLineage-1)]...), " ")
}

// trace returns the revision of a write that was to replace old, or errStale if
// r's lineage shows that it never took effect.
func (r record) trace(write string, old record) (uint64, error) {
	writes := r.writes()
	for _, entry := range writes {
		digits, name, _ := strings.Cut(entry, ":")
		switch revision, err := strconv.ParseUint(digits, 10, 64); {
		case name == write:
			return revision, err
		case revision <= old.revision:
			return 0, errStale
		}
	}
	if len(writes) > 0 && len(writes) < maxLineage { // no writer has been dropped
		return 0, errStale
	}
	return 0, fault.Unavailable.Errorf("NATS JetStream gave no answer to a write, and its key has changed too much to tell the outcome")
}
