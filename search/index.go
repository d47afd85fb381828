// Package search finds the code in a folder that answers a question.
//
// An [Index] splits files along their declarations and keeps them in one SQLite
// file. A search first brings it up to date, then ranks by keywords (BM25 over
// split identifiers) and, given an [Embedder], by meaning too. Files that
// .gitignore, .ignore or .git/info/exclude name are left out, as are links and
// binary, minified, encoded and generated files.
//
// Its parsers are written in C. Give it an untrusted folder only inside a
// sandbox, in a process that can be killed.
package search

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/berth/berth/search/internal/chunk"
	"github.com/berth/berth/search/internal/index"
	"github.com/berth/berth/search/internal/store"
)

// version changes whenever the same chunks would be stored differently: the
// schema, the terms and their weights, or the packing of vectors.
const version = 2

// An Index is the searchable state of one folder. It is safe for concurrent
// use, and serves one call at a time.
type Index struct {
	file string
	lock chan struct{} // a semaphore that guards the fields below

	tree    *index.Tree
	store   *store.Store // nil after Close, or after a rebuild that failed
	catalog *index.Catalog
	closed  bool
}

// Open opens the index of the folder root that is kept in file. It creates the
// file, and replaces one that is damaged or outdated or is no index at all, though
// never a folder with something in it. The root is not read until the first
// search. Only one Index can have a file open.
func Open(ctx context.Context, root, file string) (*Index, error) {
	ix, err := newIndex(root, file)
	if err == nil {
		err = ix.load(ctx)
		if errors.Is(err, store.ErrDamaged) {
			err = ix.rebuild(ctx)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("open search index %s: %w", file, err)
	}
	return ix, nil
}

func newIndex(root, file string) (*Index, error) {
	root, err := filepath.Abs(root)
	if err != nil {
		return nil, err
	}
	if info, err := os.Stat(root); err != nil {
		return nil, err
	} else if !info.IsDir() {
		return nil, fmt.Errorf("%s is not a folder", root)
	}
	file, err = filepath.Abs(file)
	if err != nil {
		return nil, err
	}
	// An index inside its own folder must not index itself.
	self, err := filepath.Rel(root, file)
	if err != nil {
		return nil, err
	}
	return &Index{file: file, lock: make(chan struct{}, 1), tree: index.NewTree(root, self, self+store.JournalSuffix)}, nil
}

func (ix *Index) load(ctx context.Context) error {
	if err := os.MkdirAll(filepath.Dir(ix.file), 0o700); err != nil {
		return err
	}
	s, err := store.Open(ix.file, fmt.Sprintf("%d.%d", version, chunk.Version))
	if err != nil {
		return err
	}
	c, err := index.LoadCatalog(ctx, s)
	if err != nil {
		return errors.Join(err, s.Close())
	}
	ix.store, ix.catalog = s, c
	return nil
}

// rebuild replaces the file with an empty one.
func (ix *Index) rebuild(ctx context.Context) error {
	if err := errors.Join(ix.release(), store.Remove(ix.file)); err != nil {
		return err
	}
	return ix.load(ctx)
}

func (ix *Index) release() error {
	s := ix.store
	if s == nil {
		return nil
	}
	ix.store, ix.catalog = nil, nil
	return s.Close()
}

// Close waits for a search that is under way, and releases the file. It can be called twice.
func (ix *Index) Close() error {
	ix.lock <- struct{}{}
	defer func() { <-ix.lock }()
	ix.closed = true
	return ix.release()
}
