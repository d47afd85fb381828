package tarball

import (
	"archive/tar"
	"bufio"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"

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

// damaged blames the archive for an error in reading it, unless the error is a
// file's or has a kind.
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
