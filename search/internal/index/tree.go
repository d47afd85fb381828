package index

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/fsutil"
	"github.com/berth/berth/internal/ignore"
)

// A scannedFile is what a scan found at a path.
type scannedFile struct {
	Path        string // relative to the root
	Size        int64
	inode       uint64
	fingerprint fingerprint
}

// A Tree lists the files of one folder, and tells which may have changed. It is
// not safe for concurrent use.
//
// It trusts no notification and no time that a program can set. Every scan
// examines every file, but folders are listed again only when one of them, or an
// ignore file, has changed.
type Tree struct {
	// Now is the clock that the times of files are judged by.
	Now func() time.Time

	root    string
	omit    []string
	sources []scannedFile // the folders and ignore files that files was derived from
	files   []scannedFile

	checkpoint fsutil.Checkpoint // of the latest scan
}

// NewTree returns the tree at root, without the given relative paths.
func NewTree(root string, omit ...string) *Tree {
	return &Tree{root: root, omit: omit, Now: time.Now}
}

// scan returns the regular files that are not ignored, in a fixed order. The
// slice is valid until the next scan.
func (t *Tree) scan(ctx context.Context) ([]scannedFile, error) {
	fd, err := unix.Open(t.root, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: t.root, Err: err}
	}
	defer unix.Close(fd)
	t.checkpoint = fsutil.NewCheckpoint(t.Now().Add(-clockMargin))
	s := stamper{root: fd, checkpoint: t.checkpoint}
	if !t.listingHolds(s) {
		if err := t.list(ctx, s); err != nil {
			return nil, fmt.Errorf("list %s: %w", t.root, err)
		}
	}
	s.stampAll(t.files)
	return t.files, ctx.Err()
}

// forReading returns f with the fingerprint to store for the content that is read
// next. Looking for memory mappings only here keeps that cost out of a scan that
// finds no change.
func (t *Tree) forReading(f scannedFile) scannedFile {
	if f.fingerprint != untrusted && t.checkpoint.Mapped(f.inode) {
		f.fingerprint = untrusted
	}
	return f
}

func (t *Tree) listingHolds(s stamper) bool {
	current := slices.Clone(t.sources)
	s.stampAll(current)
	return len(current) > 0 && slices.EqualFunc(current, t.sources, func(a, b scannedFile) bool { return a.fingerprint.Same(b.fingerprint) })
}

func (t *Tree) list(ctx context.Context, s stamper) error {
	var sources, files []scannedFile
	consult := func(path string) { sources = append(sources, s.stamp(path)) }
	err := ignore.Trace(ctx, t.root, consult, func(e ignore.Entry) error {
		if e.Type().IsRegular() && !slices.Contains(t.omit, e.Path) {
			files = append(files, scannedFile{Path: e.Path})
		}
		return nil
	})
	if err == nil {
		t.sources, t.files = sources, files
	}
	return err
}

// stampAll brings files up to date, on all processors.
func (s stamper) stampAll(files []scannedFile) {
	var wg sync.WaitGroup
	for share := range slices.Chunk(files, max(len(files)/runtime.GOMAXPROCS(0)+1, 256)) {
		wg.Go(func() {
			for i, f := range share {
				share[i] = s.stamp(f.Path)
			}
		})
	}
	wg.Wait()
}

// clockMargin is how old a change must be for its stamp to be trusted. The folder
// may be on a file system whose clock is coarser than the kernel's, or lags it.
const clockMargin = fsutil.CoarsestTick

// A fingerprint is the hash of a file's [fsutil.Stamp], as the store keeps it.
type fingerprint int64

const (
	// untrusted is the fingerprint of a file whose next change might not alter its
	// stamp.
	untrusted fingerprint = 0
	absent    fingerprint = 2 // hashes are odd, so they never equal these
)

// Same reports whether the file has certainly not changed between two stamps.
func (s fingerprint) Same(other fingerprint) bool { return s == other && s != untrusted }

type stamper struct {
	root       int
	checkpoint fsutil.Checkpoint
}

func (s stamper) stamp(path string) scannedFile {
	var st unix.Stat_t
	err := unix.Fstatat(s.root, path, &st, unix.AT_SYMLINK_NOFOLLOW)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.EACCES) {
		return scannedFile{Path: path, fingerprint: absent}
	}
	stamp := fsutil.StampOf(&st)
	if err != nil || !s.checkpoint.Settled(stamp) {
		return scannedFile{Path: path, Size: st.Size, fingerprint: untrusted}
	}
	state := make([]byte, 0, 32)
	for _, n := range [...]int64{int64(stamp.Inode), stamp.Size, stamp.Mtime.Nano(), stamp.Ctime.Nano()} {
		state = binary.LittleEndian.AppendUint64(state, uint64(n))
	}
	h := fnv.New64a()
	h.Write(state)
	return scannedFile{Path: path, Size: st.Size, inode: st.Ino, fingerprint: fingerprint(h.Sum64()<<1 | 1)}
}

// read returns the content of a scanned file, up to the size it had then. If
// it has grown, so that this is not all, the next scan gives it another stamp.
// Any goroutine may call it.
func (t *Tree) read(file scannedFile) ([]byte, error) {
	// The flags matter if a link or a FIFO has taken the file's place since.
	f, err := os.OpenFile(filepath.Join(t.root, file.Path), os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("read %s: not a regular file", file.Path)
	}
	data := make([]byte, file.Size)
	_, err = io.ReadFull(f, data)
	return data, err
}
