package snapshot

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
)

// A manifest has two levels: a record lists pages, and a page lists chunks. Both
// are a byte for the format, and then each ref's hash, birth and size, big-endian.
const (
	format   = 1
	refSize  = sha256.Size + 8 + 4
	pageRefs = 8192 // so that a page is one message
)

func encodeRefs(refs []ref) []byte {
	data := append(make([]byte, 0, 1+len(refs)*refSize), format)
	for _, r := range refs {
		data = append(data, r.hash[:]...)
		data = binary.BigEndian.AppendUint64(data, r.birth)
		data = binary.BigEndian.AppendUint32(data, r.size)
	}
	return data
}

// decodeRefs accepts up to limit refs.
func decodeRefs(data []byte, limit int) ([]ref, error) {
	if len(data) > 0 && data[0] > format {
		return nil, fmt.Errorf("its manifest has format %d, and this version of Berth reads up to %d: upgrade Berth", data[0], format)
	} else if len(data)%refSize != 1 || data[0] != format || len(data)/refSize > limit {
		return nil, fmt.Errorf("its manifest %w", errDamaged)
	}
	refs := make([]ref, 0, len(data)/refSize)
	for field := range slices.Chunk(data[1:], refSize) {
		hash, numbers := field[:sha256.Size], field[sha256.Size:]
		r := ref{hash: Hash(hash), birth: binary.BigEndian.Uint64(numbers), size: binary.BigEndian.Uint32(numbers[8:])}
		if r.size > MaxChunk {
			return nil, fmt.Errorf("its manifest %w", errDamaged)
		}
		refs = append(refs, r)
	}
	return refs, nil
}

// pagesOf returns the pages that a record names.
func pagesOf(record message) ([]ref, error) { return decodeRefs(record.data, MaxChunks/pageRefs) }

// readPage returns the chunks that a page names.
func (s *Store) readPage(ctx context.Context, tenant string, page ref) ([]ref, error) {
	data, err := s.fetch(ctx, tenant, page)
	if err != nil {
		return nil, err
	}
	return decodeRefs(data, pageRefs)
}

// readManifest returns all that a record names.
func (s *Store) readManifest(ctx context.Context, tenant string, record message) (pages, chunks []ref, err error) {
	if pages, err = pagesOf(record); err != nil {
		return nil, nil, err
	}
	for _, page := range pages {
		refs, err := s.readPage(ctx, tenant, page)
		if err != nil {
			return nil, nil, err
		}
		chunks = append(chunks, refs...)
	}
	return pages, chunks, nil
}
