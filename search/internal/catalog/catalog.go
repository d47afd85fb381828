// Package catalog holds in memory the compact part of the index, from which
// queries are ranked, and keeps it in step with the store.
//
// Every change goes to the store first, so a failed one leaves both as they were.
package catalog

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"maps"

	"github.com/berth/berth/search/internal/bm25"
	"github.com/berth/berth/search/internal/store"
)

// A Catalog is for one goroutine.
type Catalog struct {
	store   *store.Store
	files   map[string]*file
	chunks  []chunk // by Ref, which is also the number in words
	removed int     // how many of chunks are gone
	words   *bm25.Index
	vectors vectors
}

type file struct {
	store.File
	first  Ref // its chunks follow each other
	isTest bool
}

func newFile(f store.File, first Ref) *file {
	return &file{File: f, first: first, isTest: aboutTests(f.Path)}
}

type chunk struct {
	file               *file // nil once removed
	id                 int64
	key                store.Digest
	startLine, endLine int32
	vector             int32 // its place in vectors, or unembedded
}

// A Ref names a chunk until the next [Catalog.Compact].
type Ref int32

// Load reads the catalog of s.
func Load(ctx context.Context, s *store.Store) (*Catalog, error) {
	c := &Catalog{store: s, files: map[string]*file{}, words: new(bm25.Index)}
	if err := c.loadVectors(ctx); err != nil {
		return nil, err
	}
	expected := 0
	err := s.Files(func(f store.File) {
		c.files[f.Path] = newFile(f, 0)
		expected += f.Chunks
	})
	if err != nil {
		return nil, err
	}
	var current *file
	remaining := 0 // of the current file's chunks
	err = s.Chunks(func(part store.Chunk) error {
		if f := c.files[part.Path]; f != nil && remaining == 0 {
			current, remaining, f.first = f, f.Chunks, Ref(len(c.chunks))
		}
		if remaining--; remaining < 0 || part.Path != current.Path {
			return fmt.Errorf("%w: chunk %d is out of place", store.ErrDamaged, part.ID)
		}
		c.add(current, part)
		return ctx.Err()
	})
	if err != nil {
		return nil, err
	}
	if len(c.chunks) != expected {
		return nil, fmt.Errorf("%w: it has %d of %d chunks", store.ErrDamaged, len(c.chunks), expected)
	}
	return c, nil
}

// File returns what is known of the file at path.
func (c *Catalog) File(path string) (store.File, bool) {
	if f := c.files[path]; f != nil {
		return f.File, true
	}
	return store.File{}, false
}

// Len returns the number of files.
func (c *Catalog) Len() int { return len(c.files) }

// Paths yields the paths of all files, in no order.
func (c *Catalog) Paths() iter.Seq[string] { return maps.Keys(c.files) }

// Apply records all of changes, or none.
func (c *Catalog) Apply(changes []store.Change) error {
	if len(changes) == 0 {
		return nil
	}
	if err := c.store.Apply(changes); err != nil {
		return err
	}
	for _, change := range changes {
		if change.Kind == store.Touched {
			c.files[change.Path].File = change.File
			continue
		}
		c.remove(change.Path)
		if change.Kind == store.Replaced {
			f := newFile(change.File, Ref(len(c.chunks)))
			c.files[f.Path] = f
			for _, part := range change.Parts {
				c.add(f, part)
			}
		}
	}
	return nil
}

func (c *Catalog) add(f *file, part store.Chunk) {
	c.words.Add(part.Terms)
	c.chunks = append(c.chunks, chunk{
		file: f, id: part.ID, key: part.Key, vector: unembedded,
		startLine: int32(part.StartLine), endLine: int32(part.EndLine),
	})
}

func (c *Catalog) remove(path string) {
	f := c.files[path]
	if f == nil {
		return
	}
	for n := int(f.first); n < int(f.first)+f.Chunks; n++ {
		c.words.Remove(n)
		c.chunks[n].file = nil
	}
	c.removed += f.Chunks
	delete(c.files, path)
}

// Compact frees what removed chunks left behind, once that outweighs the rest.
// Until then their vectors serve a change that is undone.
func (c *Catalog) Compact(ctx context.Context) error {
	const slack = 4096
	present := len(c.chunks) - c.removed
	tooManyVectors := len(c.vectors.ids) > 2*present+slack
	if !tooManyVectors && c.removed <= present+slack {
		return nil
	}
	if tooManyVectors {
		if err := c.store.DeleteUnusedVectors(); err != nil {
			return err
		}
		// The catalog must not outlive the vectors that it names.
		ctx = context.WithoutCancel(ctx)
	}
	fresh, err := Load(ctx, c.store)
	if err == nil {
		*c = *fresh
	}
	return err
}

// A Passage is a chunk in full.
type Passage struct {
	store.Content
	Path               string
	StartLine, EndLine int
}

// Passage reads a chunk from the store.
func (c *Catalog) Passage(ref Ref) (Passage, error) {
	ch := c.chunks[ref]
	content, err := c.store.Content(ch.id, ch.key)
	return Passage{content, ch.file.Path, int(ch.startLine), int(ch.endLine)}, err
}

// byPlace orders chunks by path, and within a file as they stand there.
func (c *Catalog) byPlace(a, b Ref) int {
	return cmp.Or(cmp.Compare(c.chunks[a].file.Path, c.chunks[b].file.Path), cmp.Compare(a, b))
}
