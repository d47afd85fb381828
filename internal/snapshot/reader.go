package snapshot

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"

	"github.com/berth/berth/internal/fault"
)

// Chunks returns a snapshot's chunks in order, each checked against its hash and
// the caller's to keep. It reads a few ahead. An error ends the sequence, and is
// [fault.NotFound] if the snapshot is unknown, or is dropped and freed meanwhile.
func (s *Store) Chunks(ctx context.Context, id ID) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		if err := s.read(ctx, id, func(chunk []byte) bool { return yield(chunk, nil) }); err != nil {
			yield(nil, err)
		}
	}
}

func (s *Store) read(ctx context.Context, id ID, yield func([]byte) bool) error {
	if err := id.check(); err != nil {
		return err
	}
	record, err := s.find(ctx, id)
	if err != nil {
		return fmt.Errorf("read a snapshot: %w", err)
	}
	_, chunks, err := s.readManifest(ctx, id.Tenant, record)
	if err == nil {
		err = s.fetchAll(ctx, id.Tenant, chunks, yield)
	}
	if errors.Is(err, errDamaged) && errors.Is(s.stream.confirm(ctx, record.unchanged()), errStale) {
		err = fault.NotFound.Errorf("it has been dropped")
	}
	if err != nil {
		return fmt.Errorf("read the snapshot %s: %w", id, err)
	}
	return nil
}

// fetchAll yields the objects' bytes in order, until yield returns false.
func (s *Store) fetchAll(ctx context.Context, tenant string, refs []ref, yield func([]byte) bool) error {
	type result struct {
		data []byte
		err  error
	}
	var fetches sync.WaitGroup
	defer fetches.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	var ahead []chan result
	for len(refs) > 0 || len(ahead) > 0 {
		for ; len(refs) > 0 && len(ahead) < s.width; refs = refs[1:] {
			r, done := refs[0], make(chan result, 1)
			ahead = append(ahead, done)
			fetches.Go(func() {
				data, err := s.fetch(ctx, tenant, r)
				done <- result{data, err}
			})
		}
		if first := <-ahead[0]; first.err != nil || !yield(first.data) {
			return first.err
		}
		ahead = ahead[1:]
	}
	return nil
}
