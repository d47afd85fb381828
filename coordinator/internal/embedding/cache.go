package embedding

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/berth/berth/internal/size"
	"github.com/berth/berth/internal/vector"
	"github.com/berth/berth/provider"
)

// DefaultSize is the bytes that a store keeps unless told otherwise.
const DefaultSize = 2 * size.GiB

// A Store keeps one tenant's entries, by keys of 32 hexadecimal digits. It may
// lose or damage any of them, so it has no errors. It is safe for concurrent use.
type Store interface {
	// Get returns a value for each key, which is nil if there is none.
	Get(ctx context.Context, keys []string) [][]byte

	// Put adds entries, or replaces them.
	Put(ctx context.Context, entries map[string][]byte)
}

// Cached returns an embedder that asks e only for what store lacks, and counts
// only those tokens. It keeps vectors, and no texts.
//
// A service may put another model behind the same name. So the store also has
// the dimension of the model's latest answer, and other vectors count as missing.
func Cached(e provider.Embedder, store Store) provider.Embedder { return cached{e, store} }

type cached struct {
	provider.Embedder
	store Store
}

// A lookup is one call's texts, and their vectors so far.
type lookup struct {
	texts, keys  []string
	dimensionKey string
	dimension    int
	vectors      map[string][]float32
}

func (c cached) Embed(ctx context.Context, texts []string) (all provider.Embeddings, err error) {
	l := c.load(ctx, texts)
	// A second round replaces the vectors that the first showed to be outdated.
	for round := 0; round < 2 && err == nil; round++ {
		var tokens int
		tokens, err = c.fill(ctx, l)
		all.Tokens += tokens
	}
	if err == nil {
		for _, key := range l.keys {
			all.Vectors = append(all.Vectors, l.vectors[key])
		}
	}
	return all, err
}

func (c cached) load(ctx context.Context, texts []string) *lookup {
	model := c.Model()
	l := &lookup{texts: texts, dimensionKey: keyOf("dimension", model, ""), vectors: map[string][]float32{}}
	for _, text := range texts {
		l.keys = append(l.keys, keyOf("vector", model, text))
	}
	keys := append(slices.Clip(l.keys), l.dimensionKey)
	for i, value := range c.store.Get(ctx, keys) {
		l.vectors[keys[i]] = decodeEntry(keys[i], value)
	}
	if v := l.vectors[l.dimensionKey]; len(v) == 1 {
		l.dimension = int(v[0])
	}
	return l
}

// fill embeds what is missing, and stores all that was paid for.
func (c cached) fill(ctx context.Context, l *lookup) (tokens int, err error) {
	var keys, texts []string
	for i, key := range l.keys {
		if v := l.vectors[key]; (len(v) == 0 || len(v) != l.dimension) && !slices.Contains(keys, key) {
			keys, texts = append(keys, key), append(texts, l.texts[i])
		}
	}
	if len(texts) == 0 {
		return 0, nil
	}
	got, err := ask(ctx, c.Embedder, texts)
	if len(got.Vectors) > 0 {
		l.dimension = len(got.Vectors[0])
		entries := map[string][]byte{l.dimensionKey: encodeEntry(l.dimensionKey, []float32{float32(l.dimension)})}
		for i, v := range got.Vectors {
			l.vectors[keys[i]], entries[keys[i]] = v, encodeEntry(keys[i], v)
		}
		c.store.Put(context.WithoutCancel(ctx), entries)
	}
	return got.Tokens, err
}

func keyOf(kind, model, text string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %q %s", kind, model, text))
	return hex.EncodeToString(sum[:16])
}

// encodeEntry returns an entry: a vector's bytes, and a checksum of them and their
// key.
func encodeEntry(key string, v []float32) []byte {
	data := vector.Append(nil, v)
	return binary.LittleEndian.AppendUint32(data, checksum(key, data))
}

// decodeEntry returns nil for anything that encodeEntry didn't make for this key.
func decodeEntry(key string, entry []byte) []float32 {
	end := len(entry) - crc32.Size
	if end < 0 || binary.LittleEndian.Uint32(entry[end:]) != checksum(key, entry[:end]) {
		return nil
	}
	v, _ := vector.Parse(entry[:end]) // nil after an error
	return v
}

func checksum(key string, data []byte) uint32 {
	return crc32.Update(crc32.ChecksumIEEE([]byte(key)), crc32.IEEETable, data)
}
