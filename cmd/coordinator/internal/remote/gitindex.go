package remote

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"

	"github.com/berth/berth/internal/size"
)

// maxIndex bounds an index, and also its paths, which version 4 compresses.
const maxIndex = 128 * size.MiB

var errDamaged = errors.New("it is damaged")

// An indexEntry is a path in Git's index. Nothing says that the path is valid.
type indexEntry struct {
	path      string
	submodule bool
}

// parseIndex reads the format of gitformat-index(5), versions 2 to 4, with SHA-1 or SHA-256.
// go-git's decoder is not used, because it supports one hash per build and puts no bound on the
// paths that version 4 expands to.
func parseIndex(data []byte) (entries []indexEntry, err error) {
	// Only the checksum shows which hash the repository uses. With index.skipHash the checksum is
	// zeros, so both are tried, and the entries fail to parse with the wrong hash size.
	err = errDamaged
	for _, sum := range []hash.Hash{sha1.New(), sha256.New()} {
		end := len(data) - sum.Size()
		if end < 0 || !errors.Is(err, errDamaged) {
			break
		}
		sum.Write(data[:end])
		if bytes.Equal(data[end:], sum.Sum(nil)) || bytes.Equal(data[end:], make([]byte, sum.Size())) {
			r := indexReader{rest: data[:end], hashSize: sum.Size()}
			entries, err = r.read()
		}
	}
	return entries, err
}

// An indexReader reads the fields of an index. After it finds damage, every read returns zero.
type indexReader struct {
	rest     []byte
	hashSize int
	version  uint32
	damaged  bool
}

func (r *indexReader) read() ([]indexEntry, error) {
	if r.number(4) != binary.BigEndian.Uint32([]byte("DIRC")) {
		return nil, errDamaged
	}
	r.version = r.number(4)
	if r.version < 2 || r.version > 4 {
		return nil, fmt.Errorf("it has the unknown version %d", r.version)
	}
	var entries []indexEntry
	var entry indexEntry
	for left, budget := r.number(4), maxIndex; left > 0 && !r.damaged; left-- {
		entry = r.entry(entry.path)
		budget -= len(entry.path)
		if budget < 0 {
			return nil, fmt.Errorf("its paths are over the limit of %s", size.Format(maxIndex))
		}
		entries = append(entries, entry)
	}
	for len(r.rest) > 0 {
		name := string(r.take(4))
		r.take(int(r.number(4)))
		switch {
		case r.damaged:
		case name == "link":
			return nil, errors.New("it is split (core.splitIndex)")
		case name == "sdir":
			return nil, errors.New("it is sparse (index.sparse)")
		case name[0] < 'A' || name[0] > 'Z': // Only an extension that starts with a capital is optional.
			return nil, fmt.Errorf("it needs the unknown extension %q", name)
		}
	}
	if r.damaged {
		return nil, errDamaged
	}
	return entries, nil
}

// entry reads the entry that follows the one with the path previous.
func (r *indexReader) entry(previous string) indexEntry {
	const (
		beforeMode, afterMode = 24, 12
		submoduleMode         = 0o160000
		extendedFlag          = 0x4000
		lengthMask            = 0xfff
		alignment             = 8
	)
	before := len(r.rest)
	r.take(beforeMode)
	entry := indexEntry{submodule: r.number(4) == submoduleMode}
	r.take(afterMode + r.hashSize)
	flags := r.number(2)
	if flags&extendedFlag != 0 {
		r.take(2)
	}
	if r.version == 4 {
		entry.path = previous[:len(previous)-r.varint(len(previous))]
	}
	entry.path += string(r.take(bytes.IndexByte(r.rest, 0)))
	padding := 1
	if r.version < 4 {
		padding = alignment - (before-len(r.rest))%alignment
	}
	r.take(padding)
	if min(len(entry.path), lengthMask) != int(flags&lengthMask) {
		r.fail()
	}
	return entry
}

// varint reads a number of up to limit, in Git's encoding for offsets.
func (r *indexReader) varint(limit int) int {
	const more = 0x80
	for n := 0; ; n = (n + 1) * more {
		b := int(r.number(1))
		n += b % more
		if n > limit {
			r.fail()
			return 0
		} else if b < more {
			return n
		}
	}
}

// number reads a big-endian number of n bytes.
func (r *indexReader) number(n int) (value uint32) {
	for _, b := range r.take(n) {
		value = value<<8 | uint32(b)
	}
	return value
}

func (r *indexReader) take(n int) (taken []byte) {
	if n < 0 || n > len(r.rest) {
		r.fail()
		return nil
	}
	taken, r.rest = r.rest[:n], r.rest[n:]
	return taken
}

func (r *indexReader) fail() { r.rest, r.damaged = nil, true }
