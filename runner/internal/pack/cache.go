package pack

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"maps"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/fsutil"
	"github.com/berth/berth/internal/size"
)

// maxCache is enough for about 60 GB of files.
const maxCache = 16 * size.MiB

// A cache maps the key of a group's file stamps to the group's content chunks. It
// only saves reading, so failing to load or save it is not an error.
type cache map[key][]Hash

type key [16]byte

// stamps are those of a group's files, in order.
type stamps []byte

func (s *stamps) add(file fsutil.Stamp) {
	for _, n := range [...]int64{
		int64(file.Inode), file.Size, file.Mtime.Sec, file.Mtime.Nsec, file.Ctime.Sec, file.Ctime.Nsec,
	} {
		*s = binary.AppendVarint(*s, n)
	}
}

func (s stamps) key() key {
	sum := sha256.Sum256(s)
	return key(sum[:])
}

func (c cache) equal(other cache) bool { return maps.EqualFunc(c, other, slices.Equal) }

// save writes the checksum of the rest, the format, and each key with its hashes.
func (c cache) save(path string) {
	data := []byte{format}
	for key, chunks := range c {
		data = binary.AppendUvarint(append(data, key[:]...), uint64(len(chunks)))
		for _, hash := range chunks {
			data = append(data, hash[:]...)
		}
	}
	sum := sha256.Sum256(data)
	_ = os.RemoveAll(path)
	if f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600); err == nil {
		_, _ = f.Write(append(sum[:], data...)) // a partial write fails the checksum on loading
		f.Close()
	}
}

func loadCache(path string) cache {
	data, err := readRegular(path)
	if err != nil || len(data) <= sha256.Size {
		return nil
	}
	s := scanner{rest: data[sha256.Size:]}
	if sum := sha256.Sum256(s.rest); !bytes.HasPrefix(data, sum[:]) || s.kind() != format {
		return nil
	}
	c := cache{}
	for len(s.rest) > 0 {
		name := s.bytes(uint64(len(key{})))
		hashes := s.bytes(s.number() * sha256.Size)
		if s.failed {
			return nil
		}
		for hash := range slices.Chunk(hashes, sha256.Size) {
			c[key(name)] = append(c[key(name)], Hash(hash))
		}
	}
	return c
}

// readRegular reads a regular file. It does not block if a command has put a FIFO
// in its place.
func readRegular(path string) ([]byte, error) {
	f, err := os.OpenFile(path, readFlags|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, errors.Join(err, unix.EINVAL)
	}
	return io.ReadAll(io.LimitReader(f, maxCache))
}
