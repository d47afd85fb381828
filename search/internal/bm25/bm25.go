// Package bm25 scores chunks against the words of a query, from an inverted
// index that takes about six bytes of memory for each distinct term of a chunk.
//
// Scores depend only on the documents present, never on the order they came in
// or on those since removed.
package bm25

import (
	"encoding/binary"
	"iter"
	"math"

	"github.com/berth/berth/search/internal/terms"
)

const (
	saturation = 2.0  // BM25's k1
	lengthBias = 0.75 // BM25's b

	buckets = 1 << 14
	tagSize = 4 // what follows the two bytes of an entry that choose its bucket
	removed = -1
)

// An Index holds documents, numbered from 0 as they are added. Its zero value is empty.
type Index struct {
	buckets [buckets]bucket
	lengths []int32 // by document, or removed
	present int
	total   int // the sum of the lengths
}

// A bucket holds the postings of all terms whose hashes begin alike, which
// spares a dictionary. A posting is the distance from the document before, as a
// varint, then the rest of the hash and the weight.
type bucket struct {
	postings []byte
	last     int
}

// Add gives doc the next number.
func (x *Index) Add(doc Document) {
	n, length := len(x.lengths), int32(binary.LittleEndian.Uint32(doc))
	x.lengths = append(x.lengths, length)
	x.present++
	x.total += int(length)
	for e := doc[lengthSize:]; len(e) > 0; e = e[entrySize:] {
		b := &x.buckets[binary.LittleEndian.Uint16(e)%buckets]
		b.postings = append(binary.AppendUvarint(b.postings, uint64(n-b.last)), e[entrySize-tagSize:entrySize]...)
		b.last = n
	}
}

// Remove takes document n out of all scores. It frees no memory.
func (x *Index) Remove(n int) {
	x.present--
	x.total -= int(x.lengths[n])
	x.lengths[n] = removed
}

// Scores returns the score of each document by number: 0 unless it shares a term with query.
func (x *Index) Scores(query string) []float32 {
	scores := make([]float32, len(x.lengths))
	meanLength := max(float64(x.total)/float64(max(x.present, 1)), 1)
	for _, term := range terms.Query(query) {
		postings := x.postings(hash([]byte(term)))
		var holders float64
		for range postings {
			holders++
		}
		rarity := math.Log(1 + (float64(x.present)-holders+0.5)/(holders+0.5))
		for n, weight := range postings {
			half := saturation * (1 - lengthBias + lengthBias*float64(x.lengths[n])/meanLength)
			scores[n] += float32(rarity * weight / (weight + half))
		}
	}
	return scores
}

// postings yields the documents that hold a term, with its weight in each.
func (x *Index) postings(term uint64) iter.Seq2[int, float64] {
	return func(yield func(int, float64) bool) {
		n := 0
		for p := x.buckets[term%buckets].postings; len(p) > 0; {
			distance, size := binary.Uvarint(p)
			tag := binary.LittleEndian.Uint32(p[size:])
			n, p = n+int(distance), p[size+tagSize:]
			if tag%(1<<24) == uint32(term>>16) && x.lengths[n] != removed && !yield(n, float64(tag>>24)) {
				return
			}
		}
	}
}
