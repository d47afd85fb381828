package index

import (
	"encoding/binary"
	"iter"
	"math"
	"path"
	"slices"
	"strings"
)

const (
	saturation = 2.0  // BM25's k1
	lengthBias = 0.75 // BM25's b

	buckets       = 1 << 14
	tagSize       = 4 // what follows the two bytes of an entry that choose its bucket
	removedLength = -1
)

// A keywordIndex scores documents with BM25, from an inverted index that takes
// about six bytes for each distinct term of a document. Documents are numbered
// from 0 as they are added. Scores depend only on the documents that are present,
// never on their order or on removed ones. The zero value is empty.
type keywordIndex struct {
	buckets [buckets]bucket
	lengths []int32 // by document, or removed
	present int
	total   int // the sum of the lengths
}

// A bucket holds the postings of all terms whose hashes begin alike, so that no
// dictionary of terms is needed. A posting is the distance from the previous
// document, as a varint, then the rest of the hash and the weight.
type bucket struct {
	postings []byte
	last     int
}

// Add gives doc the next number.
func (k *keywordIndex) Add(doc document) {
	n, length := len(k.lengths), int32(binary.LittleEndian.Uint32(doc))
	k.lengths = append(k.lengths, length)
	k.present++
	k.total += int(length)
	for e := doc[lengthSize:]; len(e) > 0; e = e[entrySize:] {
		b := &k.buckets[binary.LittleEndian.Uint16(e)%buckets]
		b.postings = append(binary.AppendUvarint(b.postings, uint64(n-b.last)), e[entrySize-tagSize:entrySize]...)
		b.last = n
	}
}

// Remove takes document n out of all scores. It frees no memory.
func (k *keywordIndex) Remove(n int) {
	k.present--
	k.total -= int(k.lengths[n])
	k.lengths[n] = removedLength
}

// Scores returns the score of each document by number: 0 unless it shares a term with query.
func (k *keywordIndex) Scores(query string) []float32 {
	scores := make([]float32, len(k.lengths))
	meanLength := max(float64(k.total)/float64(max(k.present, 1)), 1)
	for _, term := range queryTerms(query) {
		postings := k.postings(hashTerm([]byte(term)))
		var matching float64
		for range postings {
			matching++
		}
		rarity := math.Log(1 + (float64(k.present)-matching+0.5)/(matching+0.5))
		for n, weight := range postings {
			half := saturation * (1 - lengthBias + lengthBias*float64(k.lengths[n])/meanLength)
			scores[n] += float32(rarity * weight / (weight + half))
		}
	}
	return scores
}

// postings yields the documents that hold a term, with its weight in each.
func (k *keywordIndex) postings(term uint64) iter.Seq2[int, float64] {
	return func(yield func(int, float64) bool) {
		n := 0
		for p := k.buckets[term%buckets].postings; len(p) > 0; {
			distance, size := binary.Uvarint(p)
			tag := binary.LittleEndian.Uint32(p[size:])
			n, p = n+int(distance), p[size+tagSize:]
			if tag%(1<<24) == uint32(term>>16) && k.lengths[n] != removedLength && !yield(n, float64(tag>>24)) {
				return
			}
		}
	}
}

// The weight of one occurrence of a term, by where it occurs.
const (
	textWeight = 1
	pathWeight = 2
	nameWeight = 6
)

// A document is a chunk as the index needs it, in a form that can be stored: its
// length, then an entry for each of its terms.
type document []byte

// An entry is five bytes of a term's hash, then the term's weight.
const (
	lengthSize = 4
	entrySize  = 6
	hashBits   = 40
)

// An analyzer makes documents. Its zero value is ready for one goroutine to use.
type analyzer struct {
	found []uint64 // for each occurrence, the hash above a byte of weight
}

// Analyze returns the document for a chunk of a file.
func (a *analyzer) Analyze(file, name, text string) document {
	a.found = a.found[:0]
	a.add(text, textWeight)
	doc := binary.LittleEndian.AppendUint32(nil, uint32(len(a.found)))
	a.add(name, nameWeight)
	a.add(strings.TrimSuffix(file, path.Ext(file)), pathWeight)
	slices.Sort(a.found)
	var weight uint64
	for i, f := range a.found {
		weight += f & math.MaxUint8
		if term := f >> 8; i+1 == len(a.found) || a.found[i+1]>>8 != term {
			doc = binary.LittleEndian.AppendUint64(doc, term|min(weight, math.MaxUint8)<<hashBits)[:len(doc)+entrySize]
			weight = 0
		}
	}
	return doc
}

func (a *analyzer) add(text string, weight uint64) {
	for term := range allTerms(text) {
		a.found = append(a.found, hashTerm(term)<<8|weight)
	}
}

// hashTerm is FNV-1a, folded to hashBits. Among a million terms, one in a million
// shares its hash with another.
func hashTerm(term []byte) uint64 {
	h := uint64(14695981039346656037)
	for _, c := range term {
		h = (h ^ uint64(c)) * 1099511628211
	}
	return (h ^ h>>(64-hashBits)) % (1 << hashBits)
}
