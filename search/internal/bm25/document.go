package bm25

import (
	"encoding/binary"
	"math"
	"path"
	"slices"
	"strings"

	"github.com/berth/berth/search/internal/terms"
)

// What one occurrence of a term counts for, by where it stands.
const (
	textWeight = 1
	pathWeight = 2
	nameWeight = 6
)

// A Document is a chunk as the index needs it, in a form that can be stored: its
// length, then an entry for each of its terms.
type Document []byte

// An entry is five bytes of a term's hash, then the term's weight.
const (
	lengthSize = 4
	entrySize  = 6
	hashBits   = 40
)

// An Analyzer makes documents. Its zero value is ready for one goroutine to use.
type Analyzer struct {
	found []uint64 // for each occurrence, the hash above a byte of weight
}

// Analyze returns the document for a chunk of a file.
func (a *Analyzer) Analyze(file, name, text string) Document {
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

func (a *Analyzer) add(text string, weight uint64) {
	for term := range terms.All(text) {
		a.found = append(a.found, hash(term)<<8|weight)
	}
}

// hash is FNV-1a, folded to hashBits. Among a million terms, one in a million
// shares its hash with another.
func hash(term []byte) uint64 {
	h := uint64(14695981039346656037)
	for _, c := range term {
		h = (h ^ uint64(c)) * 1099511628211
	}
	return (h ^ h>>(64-hashBits)) % (1 << hashBits)
}
