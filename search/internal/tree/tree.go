// Package tree tells which files a folder holds, and which may have changed.
//
// It trusts no notification and no time that a program can set. Every scan
// examines every file, but folders are listed again only when one of them, or an
// ignore file, has changed.
package tree

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/ignore"
)

// A File is what a scan found at a path.
type File struct {
	Path  string // relative to the root
	Size  int64
	Stamp Stamp
}

// A Tree scans one folder. It is for one goroutine.
type Tree struct {
	// Now is the clock that the times of files are judged by.
	Now func() time.Time

	root    string
	omit    []string
	sources []File // the folders and ignore files that files was derived from
	files   []File
}

// New returns the tree at root, without the given relative paths.
func New(root string, omit ...string) *Tree {
	return &Tree{root: root, omit: omit, Now: time.Now}
}

// Scan returns the regular files that are not ignored, in a fixed order. The
// slice is valid until the next scan.
func (t *Tree) Scan(ctx context.Context) ([]File, error) {
	fd, err := unix.Open(t.root, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: t.root, Err: err}
	}
	defer unix.Close(fd)
	s := stamper{root: fd, settled: t.Now().Add(-settling)}
	if !t.listingHolds(s) {
		if err := t.list(ctx, s); err != nil {
			return nil, fmt.Errorf("list %s: %w", t.root, err)
		}
	}
	s.stampAll(t.files)
	return t.files, ctx.Err()
}

func (t *Tree) listingHolds(s stamper) bool {
	current := slices.Clone(t.sources)
	s.stampAll(current)
	return len(current) > 0 && slices.EqualFunc(current, t.sources, func(a, b File) bool { return a.Stamp.Same(b.Stamp) })
}

func (t *Tree) list(ctx context.Context, s stamper) error {
	var sources, files []File
	consult := func(path string) { sources = append(sources, s.stamp(path)) }
	err := ignore.Trace(ctx, t.root, consult, func(e ignore.Entry) error {
		if e.Type().IsRegular() && !slices.Contains(t.omit, e.Path) {
			files = append(files, File{Path: e.Path})
		}
		return nil
	})
	if err == nil {
		t.sources, t.files = sources, files
	}
	return err
}

// stampAll brings files up to date, on all processors.
func (s stamper) stampAll(files []File) {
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
