package pack

import (
	"crypto/sha256"
	"encoding/binary"
	"sync"

	"github.com/berth/berth/internal/size"
)

// Changing any of these keeps snapshots readable, and stores each anew once.
const (
	// A piece of a file is minPiece and on average 128 KiB more.
	minPiece  = 96 * size.KiB
	maxPiece  = 768 * size.KiB
	pieceBits = 17

	// A group weighs minGroup and on average meanGroup more. An entry weighs
	// its bytes and entryWeight.
	minGroup    = 64 * size.KiB
	meanGroup   = 192 * size.KiB
	maxGroup    = 640 * size.KiB
	entryWeight = 256
	largeFile   = 256 * size.KiB

	// An index ends with one group in indexGroups, or once it has fullIndex bytes.
	indexGroups = 16
	fullIndex   = 128 * size.KiB
)

var gear = sync.OnceValue(func() *[256]uint64 {
	table := new([256]uint64)
	for i := range table {
		table[i] = draw(string([]byte{byte(i)}))
	}
	return table
})

// draw returns a number that looks random, and follows from text.
func draw(text string) uint64 {
	sum := sha256.Sum256([]byte(text))
	return binary.BigEndian.Uint64(sum[:])
}

// firstPiece returns where the first piece of data ends, by a gear hash of the
// 64 bytes before. data is maxPiece long, or all that is left.
func firstPiece(data []byte) int {
	table := gear()
	var hash uint64
	for i := minPiece; i < len(data); i++ {
		if hash = hash<<1 + table[data[i]]; hash>>(64-pieceBits) == 0 {
			return i + 1
		}
	}
	return len(data)
}

// A scale finds the ends of groups.
type scale struct{ weight int64 }

// add weighs an entry in folder, and reports whether a group ends with it, and an index.
func (s *scale) add(folder string, e entry, bytes int64) (group, index bool) {
	weight := entryWeight + int64(len(e.name)+len(e.target)) + min(bytes, maxGroup)
	if s.weight += weight; s.weight < minGroup {
		return false, false
	}
	lot := draw(folder + "/" + e.name)
	if s.weight < maxGroup && int64(lot%meanGroup) >= weight {
		return false, false
	}
	s.weight = 0
	return true, (lot>>32)%indexGroups == 0
}
