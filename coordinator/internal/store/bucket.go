package store

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/id"
	"github.com/berth/berth/internal/size"
)

const (
	maxKey   = 512
	maxValue = size.MiB - 4*size.KiB // the rest of a message is for its headers

	operationHeader = "KV-Operation"

	// lineageHeader has a write's id, and then the revision and the id of each
	// write before it: "id 17:id 9:id". It tells a writer that got no answer
	// whether its write landed, even if others have followed.
	lineageHeader = "Berth-Writes"
	maxLineage    = 32
)

var (
	keyPattern = regexp.MustCompile(`^[\w/=-]+(\.[\w/=-]+)*$`)

	errStale = errors.New("the key has another revision")
)

func validKey(key string) bool { return len(key) <= maxKey && keyPattern.MatchString(key) }

// A record is a key's latest message. The zero record is that of a key with none.
type record struct {
	revision uint64
	data     []byte // nil unless the key has a value
	lineage  string
}

func newRecord(revision uint64, header nats.Header, data []byte) record {
	if len(data) == 0 { // a marker, since JSON is never empty
		data = nil
	}
	return record{revision: revision, data: data, lineage: header.Get(lineageHeader)}
}

func (r record) exists() bool { return r.data != nil }

// writes returns "revision:id" for r and those before it, newest first.
func (r record) writes() []string {
	if r.lineage == "" {
		return nil
	}
	return strings.Fields(strconv.FormatUint(r.revision, 10) + ":" + r.lineage)
}

// A bucket is the stream under a table. It has the layout of NATS's key-value
// buckets, whose own client can neither add headers nor read from the leader.
type bucket struct {
	js     jetstream.JetStream
	stream jetstream.Stream
	name   string
	prefix string // of the keys' subjects
	timing timing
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
	return bucket{js: s.js, stream: stream, name: table, prefix: subjectPrefix(table), timing: s.timing}
}

// read asks the leader.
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
			return nil, errNoLeader
		}
		for subject := range info.State.Subjects {
			keys = append(keys, strings.TrimPrefix(subject, b.prefix))
		}
		slices.Sort(keys)
		return keys, nil
	})
}

// swap replaces old with data, or with a marker if data is nil. After errStale,
// the write has not landed and never will.
func (b bucket) swap(ctx context.Context, key string, old record, data []byte) (record, error) {
	if len(data) > maxValue {
		return record{}, fault.TooLarge.Errorf("a value in %s may have %s at most", b.name, size.Format(maxValue))
	}
	write, earlier := id.New(), old.writes()
	lineage := append([]string{write}, earlier[:min(len(earlier), maxLineage-1)]...)
	msg := &nats.Msg{Subject: b.prefix + key, Data: data, Header: nats.Header{
		lineageHeader:                       {strings.Join(lineage, " ")},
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

		// What stands in the way may be an earlier attempt.
		latest, err := b.read(ctx, key)
		if err != nil {
			return record{}, err
		} else if latest.revision != old.revision {
			revision, err := b.trace(write, old, latest)
			return newRecord(revision, msg.Header, data), err
		}
		pause(ctx, sent) // a cluster is still agreeing on someone's write
	}
}

// trace returns the revision of a write that was to replace old, or errStale if
// latest doesn't descend from it.
func (b bucket) trace(write string, old, latest record) (uint64, error) {
	writes := latest.writes()
	for _, entry := range writes {
		digits, name, _ := strings.Cut(entry, ":")
		switch revision, err := strconv.ParseUint(digits, 10, 64); {
		case name == write:
			return revision, err
		case revision <= old.revision:
			return 0, errStale
		}
	}
	if len(writes) > 0 && len(writes) < maxLineage { // they are all that the key has had
		return 0, errStale
	}
	return 0, fault.Unavailable.Errorf("write %s: NATS JetStream gave no answer, and the key has changed too much to tell the outcome", b.name)
}

func wrongRevision(err error) bool {
	api, ok := errors.AsType[*jetstream.APIError](err)
	return ok && (api.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequence || api.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequenceConstant)
}
