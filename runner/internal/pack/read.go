package pack

import (
	"context"
	"encoding/binary"
	"errors"

	"golang.org/x/sys/unix"
)

const (
	// readFlags can't block on a FIFO that has taken a file's place.
	readFlags = unix.O_RDONLY | unix.O_NONBLOCK | unix.O_CLOEXEC
	fileRead  = 0o400

	blockSize = 512 // of Stat_t.Blocks
)

// errLinkLost reports the one change that a snapshot can't pass over: entries
// that are already sent would get another file's content, or none.
var errLinkLost = errors.New("it has several names, and was replaced while the snapshot was taken")

// read adds a file to the content, and reports whether it is the one that was listed.
func (p *packer) read(ctx context.Context, it item) (same bool, err error) {
	fd, stat, err := p.open(it.name)
	if err == nil {
		defer unix.Close(fd)
	} else if !vanished(err) {
		return false, err
	}
	if it.linked != nil && (err != nil || stat.Ino != it.stamp.inode) {
		if it.linked.lost = true; it.linked.used {
			return false, errLinkLost
		}
	}
	if err != nil {
		return false, p.record(recordGone, 0, nil)
	}

	for offset := int64(0); offset < stat.Size; {
		start, end := offset, stat.Size
		if stat.Blocks*blockSize < stat.Size {
			start, end = nextExtent(fd, offset, stat.Size)
		}
		if start > offset {
			if err := p.record(recordHole, start-offset, nil); err != nil {
				return false, err
			}
		}
		if offset, err = p.readExtent(ctx, fd, start, end); err != nil {
			return false, err
		} else if offset < end { // it has shrunk
			break
		}
	}
	return stampOf(&stat) == it.stamp, p.record(recordEnd, 0, nil)
}

// open opens a regular file at the packer's place, whatever its mode.
func (p *packer) open(name string) (fd int, stat unix.Stat_t, err error) {
	folder, err := p.at.folder()
	if err != nil {
		return closed, stat, err
	}
	if fd, err = unix.Openat(folder, name, readFlags|unix.O_NOFOLLOW, 0); errors.Is(err, unix.EACCES) {
		fd, err = openUnreadable(folder, name)
	}
	if err != nil {
		return closed, stat, err
	}
	if err = unix.Fstat(fd, &stat); err == nil && stat.Mode&unix.S_IFMT != unix.S_IFREG {
		err = unix.ENOENT
	}
	if err != nil {
		unix.Close(fd)
	}
	return fd, stat, err
}

func openUnreadable(folder int, name string) (int, error) {
	handle, stat, err := openHandle(folder, name, 0)
	if err != nil {
		return closed, err
	}
	defer unix.Close(handle)
	if stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return closed, unix.ENOENT
	}
	mode := stat.Mode & modeBits
	if err := chmod(handle, mode|fileRead); err != nil {
		return closed, err
	}
	defer putBack(handle, mode, fileRead)
	return unix.Open(handlePath(handle), readFlags, 0)
}

// nextExtent returns the first stretch from offset on that is no hole. It is
// empty, and at size, if there is none.
func nextExtent(fd int, offset, size int64) (start, end int64) {
	start, err := unix.Seek(fd, offset, unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) || start >= size {
		return size, size
	} else if err != nil { // the file system doesn't say
		return offset, size
	}
	if end, err = unix.Seek(fd, start, unix.SEEK_HOLE); err != nil || end <= start {
		return start, size
	}
	return start, min(end, size)
}

// readExtent adds a stretch of a file, piece by piece, and returns where it ended.
func (p *packer) readExtent(ctx context.Context, fd int, offset, end int64) (int64, error) {
	if p.window == nil {
		p.window = make([]byte, maxPiece)
	}
	for held := 0; ctx.Err() == nil; {
		for held < maxPiece && offset < end {
			n, err := unix.Pread(fd, p.window[held:min(maxPiece, int64(held)+end-offset)], offset)
			if err != nil {
				return offset, err
			} else if n == 0 {
				end = offset
			}
			held, offset = held+n, offset+int64(n)
		}
		if held == 0 {
			return offset, nil
		}
		n := firstPiece(p.window[:held])
		if err := p.record(recordData, int64(n), p.window[:n]); err != nil {
			return offset, err
		}
		if held = copy(p.window, p.window[n:held]); held > 0 || offset < end {
			if err := p.sendContent(); err != nil {
				return offset, err
			}
		}
	}
	return offset, context.Cause(ctx)
}

func (p *packer) record(kind byte, n int64, data []byte) error {
	if len(p.content)+1+binary.MaxVarintLen64+len(data) > maxPayload {
		if err := p.sendContent(); err != nil {
			return err
		}
	}
	p.content = append(binary.AppendUvarint(append(p.content, kind), uint64(n)), data...)
	return nil
}
