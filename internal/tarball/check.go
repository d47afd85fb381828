package tarball

import (
	"archive/tar"
	"bufio"
	"compress/gzip"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"io/fs"
	"math"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/size"
)

// An archive may have this much besides its files' content: in all, and for
// each entry. That ends a stream of headers or padding that holds nothing.
const (
	baseOverhead  = 4 * size.MiB
	entryOverhead = 4 * size.KiB
)

const gzipMagic = "\x1f\x8b\x08"

var (
	errEmpty    = fault.Invalid.Errorf("the archive is empty: send a tar, which may be compressed with gzip")
	errCutOff   = fault.Invalid.Errorf("the archive is cut off, or is not a tar or a gzip-compressed tar")
	errOverhead = fault.TooLarge.Errorf("the archive has far more headers or padding than its files need")
)

// Check reads a tar, which may be compressed with gzip, to its end, or to the
// first reason that [Extract] would have to refuse it. It writes nothing.
//
// The error is [fault.TooLarge] for too many entries, or more than limit bytes
// of files, holes and hard links counted in full. It is [fault.Invalid] for an
// archive that is damaged or cut off, or has a device, a pipe, or an entry that
// leads out or through a link.
func Check(r io.Reader, limit int64) error {
	return scan(r, limit, func(*tar.Header, io.Reader) error { return nil })
}

// scan visits the entries of an archive, as [inventory.admit] leaves them.
func scan(r io.Reader, limit int64, visit func(*tar.Header, io.Reader) error) error {
	allowed := int64(baseOverhead)
	raw := bufio.NewReaderSize(&meter{r: r, allowed: &allowed}, bufferSize)
	expanded, err := decompress(raw)
	if err != nil {
		return damaged(err)
	}
	stream := &meter{r: expanded, allowed: &allowed}
	archive, seen := tar.NewReader(stream), newInventory(limit)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return damaged(err)
		}
		wanted, err := seen.admit(header)
		if err != nil {
			return err
		}
		allowed += entryOverhead + header.Size + header.Size/1000 // gzip adds less to what it can't compress
		if wanted {
			if err := visit(header, archive); err != nil {
				return err
			}
		}
	}
	if stream.ended { // between two entries, and not after the closing blocks
		return errCutOff
	}

	// The checksum comes last. Some programs pad what they have compressed.
	if _, err := io.Copy(io.Discard, stream); err != nil && !errors.Is(err, gzip.ErrHeader) {
		return damaged(err)
	}
	_, err = io.Copy(io.Discard, raw)
	return err
}

func decompress(raw *bufio.Reader) (io.Reader, error) {
	start, err := raw.Peek(len(gzipMagic))
	switch {
	case len(start) == 0 && errors.Is(err, io.EOF):
		return nil, errEmpty
	case err != nil:
		return nil, err
	case string(start) == gzipMagic:
		return gzip.NewReader(raw)
	}
	return raw, nil
}

// damaged reports an error in reading as a damaged archive, unless it is a file
// system's error or already has a kind.
func damaged(err error) error {
	_, hasKind := errors.AsType[*fault.Error](err)
	_, isFile := errors.AsType[*fs.PathError](err)
	switch {
	case hasKind, isFile:
		return err
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return errCutOff
	}
	return fmt.Errorf("%w: %w", fault.Invalid.Errorf("the archive is damaged, or is not a tar or a gzip-compressed tar"), err)
}

// A meter is a reader that fails once it has given more than is allowed by then.
type meter struct {
	r       io.Reader
	allowed *int64
	read    int64
	ended   bool // a read was left wanting
}

func (m *meter) Read(p []byte) (int, error) {
	if m.read > *m.allowed {
		return 0, errOverhead
	}
	n, err := m.r.Read(p)
	m.read += int64(n)
	m.ended = m.ended || n < len(p) && errors.Is(err, io.EOF)
	return n, err
}

const (
	maxEntries = 500_000 // with the directories that are only implied
	maxNames   = 64 * size.MiB
	maxDepth   = 128
)

// An item is a regular file's size, or one of these negative values for another kind
// of entry.
type item int64

const (
	directory item = -1
	symlink   item = -2
)

// An inventory is what an archive has held so far. It keeps hashes of names,
// which makes its memory small whatever they are.
type inventory struct {
	seed  maphash.Seed
	items map[uint64]item

	limit, bytes   int64
	entries, names int
}

func newInventory(limit int64) *inventory {
	// Sums of sizes must not overflow.
	return &inventory{seed: maphash.MakeSeed(), items: map[uint64]item{}, limit: min(limit, math.MaxInt64/4)}
}

func (v *inventory) key(name string) uint64 { return maphash.String(v.seed, name) }

// admit checks the next entry, and reports whether there is anything to unpack.
// If so, the entry has a clean, local name whose parents are directories, and is
// a directory, a regular file, a symbolic link, or a hard link to an earlier entry.
func (v *inventory) admit(h *tar.Header) (wanted bool, err error) {
	v.names += len(h.Name)
	if err := v.count(); err != nil {
		return false, err
	}
	if h.Typeflag == tar.TypeGNUSparse || h.Typeflag == tar.TypeCont {
		h.Typeflag = tar.TypeReg
	}
	if h.Typeflag != tar.TypeReg {
		h.Size = 0
	}
	if h.Typeflag == tar.TypeXGlobalHeader {
		return false, nil
	}
	if reason := checkName(h.Name); reason != "" {
		return false, fault.Invalid.Errorf("the archive's entry %.200q %s", h.Name, reason)
	}
	h.Name = path.Clean(h.Name)
	it, err := v.describe(h)
	if err == nil {
		err = v.add(h.Name, it)
	}
	// tar makes a file that it is given twice a link to itself.
	return h.Name != "." && (h.Typeflag != tar.TypeLink || h.Linkname != h.Name), err
}

func (v *inventory) count() error {
	v.entries++
	switch {
	case v.entries > maxEntries:
		return fault.TooLarge.Errorf("the archive is over the limit of %d entries", maxEntries)
	case v.names > maxNames:
		return fault.TooLarge.Errorf("the archive's names are over the limit of %s", size.Format(maxNames))
	}
	return nil
}

// checkName returns what is wrong with a name, or "".
func checkName(name string) string {
	if len(name) >= unix.PathMax {
		return "has too long a path"
	}
	switch parts := strings.Split(name, "/"); {
	case name == "":
		return "has no name"
	case path.IsAbs(name):
		return "has an absolute path"
	case slices.Contains(parts, ".."):
		return `has ".." in its path`
	case len(parts) > maxDepth:
		return "is nested too deeply"
	case slices.ContainsFunc(parts, func(part string) bool { return len(part) > unix.NAME_MAX }):
		return "has too long a name"
	}
	return ""
}

func (v *inventory) describe(h *tar.Header) (item, error) {
	switch h.Typeflag {
	case tar.TypeReg:
		return item(h.Size), nil
	case tar.TypeDir:
		return directory, nil
	case tar.TypeSymlink:
		if h.Linkname == "" || len(h.Linkname) >= unix.PathMax {
			return 0, fault.Invalid.Errorf("the archive's link %.200q has no target, or too long a one", h.Name)
		}
		return symlink, nil
	case tar.TypeLink:
		target, found := v.items[v.key(path.Clean(h.Linkname))]
		if !found || target == directory || checkName(h.Linkname) != "" {
			return 0, fault.Invalid.Errorf("the archive's hard link %.200q leads to %.200q, which is no earlier file of the archive", h.Name, h.Linkname)
		}
		h.Linkname = path.Clean(h.Linkname)
		return target, nil
	}
	return 0, fault.Invalid.Errorf("the archive's entry %.200q is a device, a pipe or another special file", h.Name)
}

func (v *inventory) add(name string, it item) error {
	if int64(it) > v.limit-v.bytes {
		return fault.TooLarge.Errorf("the archive's files are over the limit of %s, at %.200q", size.Format(v.limit), name)
	}
	v.bytes += max(int64(it), 0)
	if old, found := v.items[v.key(name)]; found && (old == directory) != (it == directory) || name == "." && it != directory {
		return fault.Invalid.Errorf("the archive has %.200q both as a directory and as a file or link", name)
	}
	v.items[v.key(name)] = it

	for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
		switch parent, found := v.items[v.key(dir)]; {
		case parent == directory: // Then all above it are directories too.
			return nil
		case parent == symlink:
			return fault.Invalid.Errorf("the archive's entry %.200q passes through the link %.200q", name, dir)
		case found:
			return fault.Invalid.Errorf("the archive's entry %.200q is inside the file %.200q", name, dir)
		}
		v.items[v.key(dir)] = directory
		if err := v.count(); err != nil {
			return err
		}
	}
	return nil
}
