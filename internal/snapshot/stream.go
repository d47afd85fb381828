package snapshot

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/jsretry"
)

// The stream has the layout of NATS's object stores, whose own client can list
// and read it, but can't write on a condition or delete without a trace.
const (
	streamName = "OBJ_" + Bucket
	root       = "$O." + Bucket + "."

	dataPrefix   = root + "C." // TENANT.HASH.BIRTH
	infoPrefix   = root + "M." // the object's name in base64
	entryPrefix  = root + "E." // TENANT.HASH
	recordPrefix = root + "R." // TENANT.SESSION.NAME, and for a draft .WRITER
	probeSubject = root + "P"

	// markerHeader is on a message that stands for the lack of one.
	markerHeader = "Berth-Removed"
)

var errStale = errors.New("the subject has another last message")

func streamConfig(replicas int) jetstream.StreamConfig {
	return jetstream.StreamConfig{
		Name: streamName, Subjects: []string{dataPrefix + ">", infoPrefix + ">", entryPrefix + ">", recordPrefix + ">", probeSubject},
		Storage: jetstream.FileStorage, Replicas: replicas, Discard: jetstream.DiscardNew, AllowRollup: true, AllowDirect: true,
	}
}

// A message is one of the stream's. The zero message stands for none.
type message struct {
	subject string
	seq     uint64
	header  nats.Header
	data    []byte
	time    time.Time
}

// exists reports whether m is a message, and no marker.
func (m message) exists() bool { return m.seq != 0 && m.header.Get(markerHeader) == "" }

// A condition holds while a subject, which may have wildcards, has its last
// message at seq, or has none if that is zero. The zero condition always holds.
type condition struct {
	subject string
	seq     uint64
}

// unchanged holds while m is its subject's last message.
func (m message) unchanged() condition { return condition{m.subject, m.seq} }

// A stream makes single requests, each until it is answered. So any of them may
// take effect more than once.
type stream struct {
	send    func(context.Context, *nats.Msg) (*nats.Msg, error)
	timing  timing
	silence *atomic.Pointer[time.Time] // when a replica last failed to answer
}

// exchange sends msg, and decodes the answer.
func exchange[T any](ctx context.Context, s stream, msg *nats.Msg) (answer T, err error) {
	reply, err := s.send(ctx, msg)
	if err != nil {
		return answer, err
	}
	var failure struct {
		Error *jetstream.APIError `json:"error"`
	}
	if err := json.Unmarshal(reply.Data, &failure); err != nil {
		return answer, fmt.Errorf("decode JetStream's answer: %w", err)
	} else if failure.Error != nil {
		return answer, failure.Error
	}
	return answer, json.Unmarshal(reply.Data, &answer)
}

// A query holds the arguments of a request to JetStream's API.
type query struct {
	Seq      uint64 `json:"seq,omitempty"`
	LastFor  string `json:"last_by_subj,omitempty"`
	NextFor  string `json:"next_by_subj,omitempty"`
	Filter   string `json:"filter,omitempty"`
	Subjects string `json:"subjects_filter,omitempty"`
	Offset   int    `json:"offset,omitempty"`
}

func (q query) to(operation string) *nats.Msg {
	data, _ := json.Marshal(q) // strings and numbers can't fail
	return &nats.Msg{Subject: jetstream.DefaultAPIPrefix + operation + "." + streamName, Data: data}
}

func hasCode(err error, code jetstream.ErrorCode) bool {
	api, ok := errors.AsType[*jetstream.APIError](err)
	return ok && api.ErrorCode == code
}

// write adds msg if cond holds, and returns its sequence. After errStale, an
// earlier attempt may still have landed.
func (s stream) write(ctx context.Context, msg *nats.Msg, cond condition) (uint64, error) {
	if cond.subject != "" {
		msg.Header.Set(jetstream.ExpectedLastSubjSeqHeader, strconv.FormatUint(cond.seq, 10))
		msg.Header.Set(jetstream.ExpectedLastSubjSeqSubjHeader, cond.subject)
	}
	ack, err := retry(ctx, s.timing, func(ctx context.Context) (jetstream.PubAck, error) {
		return exchange[jetstream.PubAck](ctx, s, msg)
	})
	if hasCode(err, jetstream.JSErrCodeStreamWrongLastSequence) {
		return 0, errStale
	}
	return ack.Sequence, err
}

// replacement returns a message that deletes the earlier ones of its subject.
func replacement(subject string, data []byte) *nats.Msg {
	return &nats.Msg{Subject: subject, Header: nats.Header{jetstream.MsgRollup: {jetstream.MsgRollupSubject}}, Data: data}
}

// replace makes data the only message of subject, if cond holds.
func (s stream) replace(ctx context.Context, subject string, data []byte, cond condition) (uint64, error) {
	return s.write(ctx, replacement(subject, data), cond)
}

// mark makes a marker the only message of subject, if cond holds.
func (s stream) mark(ctx context.Context, subject string, cond condition) (uint64, error) {
	marker := replacement(subject, nil)
	marker.Header.Set(markerHeader, "true")
	return s.write(ctx, marker, cond)
}

// purge deletes the messages of subject up to seq, and spares what came later.
func (s stream) purge(ctx context.Context, subject string, seq uint64) error {
	_, err := retry(ctx, s.timing, func(ctx context.Context) (struct{}, error) {
		return exchange[struct{}](ctx, s, query{Filter: subject, Seq: seq + 1}.to("STREAM.PURGE"))
	})
	return err
}

// remove empties subject if cond holds, and returns the sequence at which it
// did. A purge alone would not do: it has no condition, and a cluster checks
// the conditions of other writes without regard to a purge under way.
func (s stream) remove(ctx context.Context, subject string, cond condition) (uint64, error) {
	seq, err := s.mark(ctx, subject, cond)
	if err != nil {
		return 0, err
	}
	return seq, s.purge(ctx, subject, seq)
}

// confirm is errStale unless cond holds on a leader that a quorum follows.
func (s stream) confirm(ctx context.Context, cond condition) error {
	_, err := s.remove(ctx, probeSubject, cond)
	return err
}

// last asks the leader for the last message of subject, which may have wildcards.
func (s stream) last(ctx context.Context, subject string) (message, error) {
	return s.get(ctx, query{LastFor: subject})
}

// next asks the leader for the first message of subject after seq.
func (s stream) next(ctx context.Context, subject string, seq uint64) (message, error) {
	return s.get(ctx, query{NextFor: subject, Seq: seq + 1})
}

func (s stream) get(ctx context.Context, q query) (message, error) {
	type answer struct {
		Message struct {
			Subject string    `json:"subject"`
			Seq     uint64    `json:"seq"`
			Header  []byte    `json:"hdrs"`
			Data    []byte    `json:"data"`
			Time    time.Time `json:"time"`
		} `json:"message"`
	}
	got, err := retry(ctx, s.timing, func(ctx context.Context) (answer, error) {
		return exchange[answer](ctx, s, q.to("STREAM.MSG.GET"))
	})
	if hasCode(err, jetstream.JSErrCodeMessageNotFound) {
		return message{}, nil
	} else if err != nil {
		return message{}, err
	}
	m := message{subject: got.Message.Subject, seq: got.Message.Seq, data: got.Message.Data, time: got.Message.Time}
	if len(got.Message.Header) > 0 {
		m.header, err = nats.DecodeHeadersMsg(got.Message.Header)
	}
	return m, err
}

// peek is next from any replica, which saves decoding base64. It asks once, and
// returns no message if there is any trouble.
func (s stream) peek(ctx context.Context, subject string, seq uint64) message {
	if last := s.silence.Load(); last != nil && time.Since(*last) < s.timing.total {
		return message{} // a replica may be paused, and would hold up its share of the reads
	}
	brief, cancel := context.WithTimeout(ctx, s.timing.attempt/3)
	defer cancel()
	reply, err := s.send(brief, query{NextFor: subject, Seq: seq + 1}.to("DIRECT.GET"))
	if err != nil {
		if brief.Err() != nil && ctx.Err() == nil {
			s.silence.Store(new(time.Now()))
		}
		return message{}
	}
	if seq, err = strconv.ParseUint(reply.Header.Get(jetstream.SequenceHeader), 10, 64); err != nil {
		return message{}
	}
	return message{subject: subject, seq: seq, header: reply.Header, data: reply.Data}
}

// list visits the subjects that match filter, and returns the stream's last
// sequence and the server's time. It may miss some while others are removed.
func (s stream) list(ctx context.Context, filter string, visit func(subject string)) (end uint64, now time.Time, err error) {
	type answer struct {
		jetstream.StreamInfo
		Total int `json:"total"`
	}
	for offset := 0; ; {
		page, err := retry(ctx, s.timing, func(ctx context.Context) (answer, error) {
			page, err := exchange[answer](ctx, s, query{Subjects: filter, Offset: offset}.to("STREAM.INFO"))
			if err == nil && page.Cluster != nil && page.Cluster.Leader == "" {
				err = jsretry.ErrNoLeader
			}
			return page, err
		})
		if err != nil {
			return 0, time.Time{}, err
		}
		for subject := range page.State.Subjects {
			visit(subject)
		}
		offset += len(page.State.Subjects)
		if offset >= page.Total || len(page.State.Subjects) == 0 {
			return page.State.LastSeq, page.TimeStamp, nil
		}
	}
}

// timing holds the store's durations. Safety rests on none of them.
type timing struct {
	attempt time.Duration // for one answer from NATS
	total   time.Duration // for one request, with all its attempts
	tidy    time.Duration // for removing a draft
	draft   time.Duration // after which a draft's writer is taken for dead
	backoff time.Duration // the first pause between attempts
}

var usualTiming = timing{attempt: 3 * time.Second, total: 25 * time.Second, tidy: 5 * time.Second, draft: time.Hour, backoff: time.Millisecond}

// undecided are the codes of a cluster that is still agreeing on someone's write,
// or on an earlier attempt.
var undecided = []jetstream.ErrorCode{jetstream.JSErrCodeStreamWrongLastSequenceConstant, 10158}

func retry[T any](ctx context.Context, t timing, attempt func(context.Context) (T, error)) (T, error) {
	return jsretry.Do(ctx, jsretry.Policy{Attempt: t.attempt, Total: t.total, Backoff: t.backoff, Also: undecided}, attempt)
}

// settle calls attempt, which reads and then writes on a condition, until the
// condition holds. The error is [fault.Unavailable] if ctx ends first, or after
// so many rounds that they take about as long as an election.
func (t timing) settle(ctx context.Context, attempt func() error) error {
	const rounds = 200
	for round := range rounds {
		if err := attempt(); !errors.Is(err, errStale) {
			return err
		} else if round > 0 && !jsretry.Pause(ctx, t.backoff, round) {
			return jsretry.Unavailable(ctx.Err())
		}
	}
	return fault.Unavailable.Errorf("the store of snapshots changed under each of %d attempts", rounds)
}
