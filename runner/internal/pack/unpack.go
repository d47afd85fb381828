package pack

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/berth/berth/internal/snapwire"
)

// An unpacker follows one index at a time.
type unpacker struct {
	next    func() ([]byte, error)
	decoder *zstd.Decoder
	roots   []Root // that are still to come

	at      cursor
	folders []entry // that at is in, below the root

	buffer  []byte
	content scanner // what is left of buffer

	learnt cache
	stamps stamps // of the group so far
	group  []Hash
	holed  bool      // the group lacks a file
	latest time.Time // until which a file could change unnoticed
}

// Unpack fills the tree, which must be empty and have no other writer, from the
// chunks that next returns before [io.EOF]. It writes nothing outside the tree,
// whatever they hold. After an error the tree is incomplete.
func (t Tree) Unpack(next func() ([]byte, error)) error {
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(snapwire.MaxChunk))
	if err != nil {
		return err
	}
	defer decoder.Close()
	u := &unpacker{next: next, decoder: decoder, roots: t.Roots, learnt: cache{}}
	defer u.at.release()

	var index []byte
	for done := false; !done; {
		if index, _, err = u.receive(indexChunk, index); err != nil {
			return err
		}
		if done, err = u.follow(scanner{rest: index}); err != nil {
			return err
		}
	}
	if _, err := next(); !errors.Is(err, io.EOF) {
		return cmp.Or(err, fmt.Errorf("%w: it goes on after its end", errDamaged))
	}

	// Whoever comes next must not be able to change a file within its stamp's tick.
	for limit := time.Now().Add(2 * coarsestTime); !fileClock().After(u.latest); time.Sleep(time.Millisecond) {
		if time.Now().After(limit) { // the clock was set back
			return nil
		}
	}
	u.learnt.save(t.Cache)
	return nil
}

// receive returns the payload of the next chunk, in buffer.
func (u *unpacker) receive(kind byte, buffer []byte) (payload []byte, _ Hash, _ error) {
	chunk, err := u.next()
	switch {
	case errors.Is(err, io.EOF):
		return nil, Hash{}, fmt.Errorf("%w: it is cut off", errDamaged)
	case err != nil:
		return nil, Hash{}, err
	case len(chunk) > 0 && chunk[0] > format:
		return nil, Hash{}, fmt.Errorf("the snapshot is in format %d, and this version of Berth reads format %d: run the version that wrote it", chunk[0], format)
	case len(chunk) < 2 || chunk[0] != format || chunk[1] != kind:
		return nil, Hash{}, fmt.Errorf("%w: a chunk is out of place", errDamaged)
	}
	if payload, err = u.decoder.DecodeAll(chunk[2:], buffer[:0]); err != nil {
		return nil, Hash{}, fmt.Errorf("%w: %w", errDamaged, err)
	}
	return payload, sha256.Sum256(chunk), nil
}

// follow makes the entries of an index, and reports whether it is the last.
func (u *unpacker) follow(index scanner) (last bool, err error) {
	for len(index.rest) > 0 {
		e, err := index.entry()
		switch inRoot := len(u.at.path) > 0; {
		case err != nil:
		case e.kind == entryCut && len(u.content.rest) == 0:
			u.endGroup()
		case e.kind == entryRoot && !inRoot && len(u.roots) > 0:
			u.at.enter(u.roots[0].Dir)
			u.roots = u.roots[1:]
		case e.kind == entryEnd && !inRoot && len(u.roots) == 0:
			return true, nil
		case e.kind == entryLeave && inRoot:
			err = u.leave()
		case e.named() && inRoot:
			err = u.at.explain(e.name, u.create(e))
		default:
			err = fmt.Errorf("%w: an entry is out of place", errDamaged)
		}
		if err != nil {
			return false, err
		}
	}
	return false, nil
}

func (u *unpacker) endGroup() {
	if len(u.group) > 0 && !u.holed {
		u.learnt[u.stamps.key()] = u.group
	}
	u.stamps, u.group, u.holed = u.stamps[:0], nil, false
}

// record returns the next record of the content, with its data if it has any.
func (u *unpacker) record() (kind byte, n uint64, data []byte, err error) {
	if len(u.content.rest) == 0 {
		var hash Hash
		if u.buffer, hash, err = u.receive(contentChunk, u.buffer); err != nil {
			return 0, 0, nil, err
		}
		u.content, u.group = scanner{rest: u.buffer}, append(u.group, hash)
	}
	if kind, n = u.content.kind(), u.content.number(); kind == recordData {
		data = u.content.bytes(n)
	}
	if u.content.failed {
		return 0, 0, nil, fmt.Errorf("%w: a file's content is cut off", errDamaged)
	}
	return kind, n, data, nil
}
