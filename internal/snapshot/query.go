package snapshot

import (
	"context"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/jsretry"
)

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
	if last := s.silence.Load(); last != nil && time.Since(*last) < s.timing.patience {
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
		if offset += len(page.State.Subjects); offset >= page.Total || len(page.State.Subjects) == 0 {
			return page.State.LastSeq, page.TimeStamp, nil
		}
	}
}
