package snapshot

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/size"
)

const (
	// partSize is the most of an object that one message has.
	partSize = 512 * size.KiB

	// partsHeader counts an object's parts, up to and with the message's own.
	partsHeader = "Berth-Parts"
)

var (
	errDamaged = errors.New("is missing or damaged")
	errDropped = fault.Conflict.Errorf("it was dropped before it was finished")
)

// A ref names one of a tenant's objects.
type ref struct {
	hash  Hash
	birth uint64 // the sequence at which its entry was made
	size  uint32
}

func (r ref) name(tenant string) string {
	return tenant + "." + r.hash.String() + "." + strconv.FormatUint(r.birth, 10)
}

func (r ref) dataSubject(tenant string) string { return dataPrefix + r.name(tenant) }

func (r ref) infoSubject(tenant string) string {
	return infoPrefix + base64.URLEncoding.EncodeToString([]byte(r.name(tenant)))
}

func (r ref) parts() int { return max(1, (int(r.size)+partSize-1)/partSize) }

func entrySubject(tenant string, hash Hash) string { return entryPrefix + tenant + "." + hash.String() }

// birthOf returns the birth of the object that an entry names.
func birthOf(entry message) (uint64, error) {
	if len(entry.data) == 0 { // it has not been rewritten
		return entry.seq, nil
	}
	birth, err := strconv.ParseUint(string(entry.data), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("the entry %s %w", strings.TrimPrefix(entry.subject, entryPrefix), errDamaged)
	}
	return birth, nil
}

// put returns a whole object with data, which lasts as long as the draft at the
// sequence since, and reports whether the tenant lacked it.
func (s *Store) put(ctx context.Context, tenant string, since uint64, hash Hash, data []byte) (r ref, lacked bool, err error) {
	birth, made, err := s.claim(ctx, entrySubject(tenant, hash), since)
	if err != nil {
		return ref{}, false, err
	}
	r = ref{hash: hash, birth: birth, size: uint32(len(data))}
	if !made {
		if info, err := s.stream.last(ctx, r.infoSubject(tenant)); err != nil || info.exists() {
			return r, false, err
		}
	}
	return r, true, s.fill(ctx, tenant, r, data)
}

// claim sees to it that subject has an entry that was written after since. It
// returns the birth of its object, and whether it made the entry.
func (s *Store) claim(ctx context.Context, subject string, since uint64) (birth uint64, made bool, err error) {
	var entry message // most chunks that a parent lacks are new, so this starts as a guess
	err = s.stream.timing.settle(ctx, func() (err error) {
		made = !entry.exists()
		if made {
			birth, err = s.stream.replace(ctx, subject, nil, condition{subject, entry.seq})
		} else if birth, err = birthOf(entry); err == nil && entry.seq < since {
			_, err = s.stream.replace(ctx, subject, strconv.AppendUint(nil, birth, 10), entry.unchanged())
		}
		if !errors.Is(err, errStale) {
			return err
		}
		if entry, err = s.stream.last(ctx, subject); err != nil {
			return err
		}
		return errStale
	})
	return birth, made, err
}

// fill writes what an object lacks: its parts, and then the description that
// makes it whole. Its writers all have the same bytes, so each can go on where
// another has stopped.
func (s *Store) fill(ctx context.Context, tenant string, r ref, data []byte) error {
	info, err := json.Marshal(jetstream.ObjectInfo{
		ObjectMeta: jetstream.ObjectMeta{Name: r.name(tenant)}, Bucket: Bucket, NUID: r.name(tenant),
		Size: uint64(r.size), Chunks: uint32(r.parts()), Digest: "SHA-256=" + base64.URLEncoding.EncodeToString(r.hash[:]),
	})
	if err != nil {
		return err
	}
	subject := r.dataSubject(tenant)
	finish := func(written int, seq uint64) (err error) {
		for n := written; n < r.parts(); n++ {
			part := &nats.Msg{Subject: subject, Header: nats.Header{partsHeader: {strconv.Itoa(n + 1)}}}
			part.Data = data[n*partSize : min((n+1)*partSize, len(data))]
			if seq, err = s.stream.write(ctx, part, condition{subject, seq}); err != nil {
				return err
			}
		}
		_, err = s.stream.replace(ctx, r.infoSubject(tenant), info, condition{subject, seq})
		return err
	}
	if err := finish(0, 0); !errors.Is(err, errStale) {
		return err
	}
	return s.stream.timing.settle(ctx, func() error {
		last, err := s.stream.last(ctx, subject)
		if err != nil {
			return err
		} else if last.seq == 0 {
			return finish(0, 0)
		}
		written, err := strconv.ParseUint(last.header.Get(partsHeader), 10, 8)
		if err != nil { // a collector's marker
			return errDropped
		}
		return finish(int(written), last.seq)
	})
}

// fetch returns an object's bytes, which match its hash, or errDamaged.
func (s *Store) fetch(ctx context.Context, tenant string, r ref) ([]byte, error) {
	subject, seq := r.dataSubject(tenant), r.birth
	data := make([]byte, 0, r.size)
	for range r.parts() {
		part := s.stream.peek(ctx, subject, seq)
		if part.seq == 0 {
			var err error
			if part, err = s.nextPart(ctx, subject, seq); err != nil {
				return nil, err
			}
		}
		if !part.exists() {
			break
		}
		data, seq = append(data, part.data...), part.seq
	}
	if sha256.Sum256(data) != r.hash {
		return nil, fmt.Errorf("the chunk %s %w", r.hash, errDamaged)
	}
	return data, nil
}

// nextPart returns the first message of subject after seq, or none if it is sure
// that there is none.
func (s *Store) nextPart(ctx context.Context, subject string, seq uint64) (part message, err error) {
	err = s.stream.timing.settle(ctx, func() error {
		if part, err = s.stream.next(ctx, subject, seq); err != nil || part.seq != 0 {
			return err
		}
		last, err := s.stream.last(ctx, subject)
		if err != nil {
			return err
		} else if last.seq > seq {
			return errStale
		}
		return s.stream.confirm(ctx, condition{subject, last.seq})
	})
	return part, err
}

// erase deletes an object that has lost its entry. A collector finds it by its
// data, so the marker stays there until the description is gone, and keeps a
// late writer from adding another.
func (s *Store) erase(ctx context.Context, tenant string, r ref) error {
	seq, err := s.stream.mark(ctx, r.dataSubject(tenant), condition{})
	if err != nil {
		return err
	}
	if err := s.stream.purge(ctx, r.infoSubject(tenant), seq); err != nil {
		return err
	}
	return s.stream.purge(ctx, r.dataSubject(tenant), seq)
}
