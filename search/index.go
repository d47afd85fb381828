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

	"github.com/berth/berth/search/internal/catalog"
	"github.com/berth/berth/search/internal/chunk"
	"github.com/berth/berth/search/internal/store"
	"github.com/berth/berth/search/internal/tree"
)

// version changes whenever the same chunks would be stored differently: the
// schema, the terms and their weights, or the packing of vectors.
const version = 2

// An Index is the searchable state of one folder. It is safe for concurrent
// use, and serves one call at a time.
type Index struct {
	file string
	turn chan struct{} // full while a call uses what follows

	tree    *tree.Tree
	store   *store.Store // nil after Close, or after a rebuild that failed
	catalog *catalog.Catalog
	closed  bool
}

// Open opens the index of the folder root that is kept in file. It creates the
// file, and replaces one that is damaged or outdated or is no index at all, though
// never a folder with something in it. The root is not read until the first
// search. Only one Index can have a file open.
func Open(ctx context.Context, root, file string) (*Index, error) {
	x, err := newIndex(root, file)
	if err == nil {
		if err = x.load(ctx); errors.Is(err, store.ErrDamaged) {
			err = x.rebuild(ctx)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("open search index %s: %w", file, err)
	}
	return x, nil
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
	if file, err = filepath.Abs(file); err != nil {
		return nil, err
	}
	// An index inside its own folder must not index itself.
	self, err := filepath.Rel(root, file)
	if err != nil {
		return nil, err
	}
	return &Index{file: file, turn: make(chan struct{}, 1), tree: tree.New(root, self, self+store.JournalSuffix)}, nil
}

func (x *Index) load(ctx context.Context) error {
	if err := os.MkdirAll(filepath.Dir(x.file), 0o700); err != nil {
		return err
	}
	s, err := store.Open(x.file, fmt.Sprintf("%d.%d", version, chunk.Version))
	if err != nil {
		return err
	}
	c, err := catalog.Load(ctx, s)
	if err != nil {
		return errors.Join(err, s.Close())
	}
	x.store, x.catalog = s, c
	return nil
}

// rebuild replaces the file with an empty one.
func (x *Index) rebuild(ctx context.Context) error {
	if err := errors.Join(x.release(), store.Remove(x.file)); err != nil {
		return err
	}
	return x.load(ctx)
}

func (x *Index) release() error {
	s := x.store
	if s == nil {
		return nil
	}
	x.store, x.catalog = nil, nil
	return s.Close()
}

// Close waits for a search that is under way, and releases the file. It can be called twice.
func (x *Index) Close() error {
	x.turn <- struct{}{}
	defer func() { <-x.turn }()
	x.closed = true
	return x.release()
}
