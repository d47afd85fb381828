package snapshot

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/id"
	"github.com/berth/berth/internal/size"
)

var errFinished = errors.New("its writer has finished")

// A Writer makes one snapshot, and ends with Commit or Abort. It is not safe for
// concurrent use. After an error, nothing can be committed.
type Writer struct {
	store *Store
	id    ID
	draft condition // holds until the snapshot is dropped

	parent    []ref
	inherited map[Hash]*ref // the parent's chunks and pages
	added     map[Hash]*ref // each is filled in by its upload
	chunks    []*ref
	newBytes  atomic.Int64

	life    context.Context // of the uploads; its cause is the first error
	fail    context.CancelCauseFunc
	slots   chan struct{}
	uploads sync.WaitGroup
	release func() // ends the uploads and removes the draft, once
}

// Begin starts a snapshot. parent is the name of a whole one of the same
// session, or empty. One that is gone counts as none. If several writers commit
// the same snapshot, the last one's stands.
func (s *Store) Begin(ctx context.Context, snapshot ID, parent string) (*Writer, error) {
	if err := snapshot.check(); err != nil {
		return nil, err
	} else if parent != "" {
		if err := checkTokens(parent); err != nil {
			return nil, err
		}
	}
	w := &Writer{
		store: s, id: snapshot, draft: condition{subject: snapshot.subject() + "." + id.New()},
		inherited: map[Hash]*ref{}, added: map[Hash]*ref{}, slots: make(chan struct{}, s.width),
	}
	w.life, w.fail = context.WithCancelCause(context.WithoutCancel(ctx))
	w.release = sync.OnceFunc(w.end)
	if err := w.begin(ctx, parent); err != nil {
		w.release()
		return nil, w.explain(err)
	}
	return w, nil
}

// begin writes the draft, and reads what it inherits.
func (w *Writer) begin(ctx context.Context, parent string) error {
	stream := w.store.stream
	var record message
	err := stream.timing.settle(ctx, func() (err error) {
		if parent != "" {
			if record, err = stream.last(ctx, ID{w.id.Tenant, w.id.Session, parent}.subject()); err != nil {
				return err
			}
		}
		if !record.exists() {
			record = message{data: encodeRefs(nil)}
		}
		// With an id, an attempt that arrives late doesn't replace the draft, which would fail the commit.
		draft := replacement(w.draft.subject, record.data)
		draft.Header.Set(jetstream.MsgIDHeader, fmt.Sprint(w.draft.subject, "@", record.seq))
		w.draft.seq, err = stream.write(ctx, draft, record.unchanged())
		return err
	})
	if err != nil {
		return err
	}
	pages, chunks, err := w.store.readManifest(ctx, w.id.Tenant, record)
	if errors.Is(err, errDamaged) {
		return nil // a workspace can be saved without its parent
	}
	w.parent = chunks
	for _, refs := range [][]ref{pages, chunks} {
		for i := range refs {
			w.inherited[refs[i].hash] = &refs[i]
		}
	}
	return err
}

// Parent returns the hashes of the parent's chunks, in order.
func (w *Writer) Parent() []Hash {
	hashes := make([]Hash, len(w.parent))
	for i, r := range w.parent {
		hashes[i] = r.hash
	}
	return hashes
}

// Reuse appends one of the parent's chunks, without I/O. It appends nothing and
// returns false if the parent lacks it, or if the snapshot is full.
func (w *Writer) Reuse(hash Hash) bool {
	r, ok := w.inherited[hash]
	if !ok || w.checkRoom() != nil {
		return false
	}
	w.chunks = append(w.chunks, r)
	return true
}

// Add appends a chunk, which the caller may then overwrite, and stores it unless
// the tenant has it. It waits only while several others are being stored, so an
// error may come from a later call. Too large a chunk, or one too many, is
// [fault.TooLarge].
func (w *Writer) Add(ctx context.Context, chunk []byte) (Hash, error) {
	if len(chunk) > MaxChunk {
		w.fail(fault.TooLarge.Errorf("a chunk may have %s at most", size.Format(MaxChunk)))
	}
	if err := w.checkRoom(); err != nil {
		return Hash{}, w.explain(err)
	}
	hash := Hash(sha256.Sum256(chunk))
	r, err := w.upload(ctx, hash, chunk, &w.newBytes)
	if err != nil {
		return Hash{}, w.explain(err)
	}
	w.chunks = append(w.chunks, r)
	return hash, nil
}

// checkRoom returns why no chunk can be appended, if none can.
func (w *Writer) checkRoom() error {
	if len(w.chunks) == MaxChunks {
		w.fail(fault.TooLarge.Errorf("a snapshot may have %d chunks at most", MaxChunks))
	}
	return context.Cause(w.life)
}

// upload starts to store data, and adds its size to tally if it is new. The ref
// is valid after a flush.
func (w *Writer) upload(ctx context.Context, hash Hash, data []byte, tally *atomic.Int64) (*ref, error) {
	if r, ok := w.inherited[hash]; ok {
		return r, nil
	} else if r, ok := w.added[hash]; ok {
		return r, nil
	}
	select {
	case w.slots <- struct{}{}:
	case <-ctx.Done():
		w.fail(ctx.Err())
		return nil, ctx.Err()
	}
	r, data := new(ref), bytes.Clone(data)
	w.added[hash] = r
	w.uploads.Go(func() {
		defer func() { <-w.slots }()
		stored, lacked, err := w.store.put(w.life, w.id.Tenant, w.draft.seq, hash, data)
		if err != nil {
			w.fail(err)
		} else if lacked {
			tally.Add(int64(len(data)))
		}
		*r = stored
	})
	return r, nil
}

// flush waits for the uploads, and returns the writer's first error.
func (w *Writer) flush(ctx context.Context) error {
	stop := context.AfterFunc(ctx, func() { w.fail(ctx.Err()) })
	defer stop()
	w.uploads.Wait()
	return context.Cause(w.life)
}

// Commit makes the snapshot whole and durable, and ends the writer. It is
// [fault.Conflict] if the snapshot has been dropped since it was begun.
func (w *Writer) Commit(ctx context.Context) (Stats, error) {
	defer w.release()
	if err := w.commit(ctx); err != nil {
		return Stats{}, w.explain(err)
	}
	stats := Stats{Chunks: len(w.chunks), NewBytes: w.newBytes.Load()}
	for _, r := range w.chunks {
		stats.Bytes += int64(r.size)
	}
	return stats, nil
}

func (w *Writer) commit(ctx context.Context) error {
	if err := w.flush(ctx); err != nil {
		return err
	}
	var pages []*ref
	for chunks := range slices.Chunk(w.chunks, pageRefs) {
		data := encodeRefs(values(chunks))
		page, err := w.upload(ctx, sha256.Sum256(data), data, new(atomic.Int64))
		if err != nil {
			return err
		}
		pages = append(pages, page)
	}
	if err := w.flush(ctx); err != nil {
		return err
	}
	_, err := w.store.stream.replace(ctx, w.id.subject(), encodeRefs(values(pages)), w.draft)
	if errors.Is(err, errStale) {
		return errDropped
	}
	return err
}

func values(pointers []*ref) []ref {
	refs := make([]ref, len(pointers))
	for i, r := range pointers {
		refs[i] = *r
	}
	return refs
}

// Abort gives the snapshot up. It does nothing after Commit or Abort.
func (w *Writer) Abort() { w.release() }

func (w *Writer) end() {
	w.fail(errFinished)
	w.uploads.Wait()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(w.life), w.store.stream.timing.tidy)
	defer cancel()
	_, _ = w.store.stream.remove(ctx, w.draft.subject, condition{}) // If this fails, Prune or Collect removes it.
}

func (w *Writer) explain(err error) error { return fmt.Errorf("write the snapshot %s: %w", w.id, err) }
