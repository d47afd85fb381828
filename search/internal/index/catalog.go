// Package index keeps a folder's search index up to date, and ranks its chunks.
//
// A [Tree] lists the files and detects changes. An [Indexer] splits the changed
// files into chunks and records them in the [Catalog], which holds in memory the
// compact part of the index that queries are ranked from. An [EmbeddedQuery] adds
// vectors, from an embedder that may fail or return invalid ones.
package index

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/berth/berth/search/internal/store"
)

// A Catalog holds in memory the compact part of the index, and keeps it consistent
// with the store. Every change goes to the store first, so a failed change leaves
// both as they were. It is not safe for concurrent use.
type Catalog struct {
	store   *store.Store
	files   map[string]*fileEntry
	chunks  []chunkEntry // by Ref, which is also the number in words
	removed int          // how many of chunks are gone
	words   *keywordIndex
	vectors vectors
}

type fileEntry struct {
	store.File
	first  Ref // its chunks follow each other
	isTest bool
}

func newFileEntry(f store.File, first Ref) *fileEntry {
	return &fileEntry{File: f, first: first, isTest: aboutTests(f.Path)}
}

type chunkEntry struct {
	file               *fileEntry // nil once removed
	id                 int64
	key                store.Digest
	startLine, endLine int32
	vector             int32 // its place in vectors, or unembedded
}

// A Ref names a chunk until the next [Catalog.Compact].
type Ref int32

// LoadCatalog reads the catalog of s.
func LoadCatalog(ctx context.Context, s *store.Store) (*Catalog, error) {
	c := &Catalog{store: s, files: map[string]*fileEntry{}, words: new(keywordIndex)}
	if err := c.loadVectors(ctx); err != nil {
		return nil, err
	}
	expected := 0
	err := s.Files(func(f store.File) {
		c.files[f.Path] = newFileEntry(f, 0)
		expected += f.Chunks
	})
	if err != nil {
		return nil, err
	}
	var current *fileEntry
	remaining := 0 // of the current file's chunks
	err = s.Chunks(func(part store.Chunk) error {
		if f := c.files[part.Path]; f != nil && remaining == 0 {
			current, remaining, f.first = f, f.Chunks, Ref(len(c.chunks))
		}
		remaining--
		if remaining < 0 || part.Path != current.Path {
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
			f := newFileEntry(change.File, Ref(len(c.chunks)))
			c.files[f.Path] = f
			for _, part := range change.Parts {
				c.add(f, part)
			}
		}
	}
	return nil
}

func (c *Catalog) add(f *fileEntry, part store.Chunk) {
	c.words.Add(part.Terms)
	c.chunks = append(c.chunks, chunkEntry{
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

// Compact frees the memory and vectors of removed chunks, once they outnumber the
// present ones. Until then, the vectors are reused if an edit is undone.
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
	fresh, err := LoadCatalog(ctx, c.store)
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

// byPosition orders chunks by path, and within a file as they stand there.
func (c *Catalog) byPosition(a, b Ref) int {
	return cmp.Or(cmp.Compare(c.chunks[a].file.Path, c.chunks[b].file.Path), cmp.Compare(a, b))
}

const unembedded = -1

// vectors holds the sketches of one model's vectors.
type vectors struct {
	model    store.Model
	indexes  map[store.Digest]int32
	ids      []int64 // by place
	sketches []byte  // by place, each of sketchSize bytes

	sketchSize int
}

func (vs *vectors) add(v store.Vector) {
	vs.indexes[v.Key] = int32(len(vs.ids))
	vs.ids = append(vs.ids, v.ID)
	vs.sketches, vs.sketchSize = append(vs.sketches, v.Sketch...), len(v.Sketch)
}

func (vs *vectors) sketch(position int32) []byte {
	return vs.sketches[int(position)*vs.sketchSize:][:vs.sketchSize]
}

func (c *Catalog) loadVectors(ctx context.Context) error {
	model, err := c.store.Model()
	if err != nil {
		return err
	}
	c.vectors = vectors{model: model, indexes: map[store.Digest]int32{}}
	return c.store.Vectors(func(v store.Vector) error {
		if len(v.Values) != model.Dimension {
			return fmt.Errorf("%w: vector %d is of another model", store.ErrDamaged, v.ID)
		}
		c.vectors.add(v)
		return ctx.Err()
	})
}

// UseModel drops all vectors unless they come from m.
func (c *Catalog) UseModel(m store.Model) error {
	if m == c.vectors.model {
		return nil
	}
	if err := c.store.SetModel(m); err != nil {
		return err
	}
	c.vectors = vectors{model: m, indexes: map[store.Digest]int32{}}
	for i := range c.chunks {
		c.chunks[i].vector = unembedded
	}
	return nil
}

// Unembedded returns one chunk for each distinct content that has no vector,
// ordered by path and line.
func (c *Catalog) Unembedded() []Ref {
	var refs []Ref
	for i := range c.chunks {
		if ch := &c.chunks[i]; ch.file != nil && !c.link(ch) {
			refs = append(refs, Ref(i))
		}
	}
	slices.SortFunc(refs, c.byPosition)
	seen := map[store.Digest]bool{}
	return slices.DeleteFunc(refs, func(ref Ref) bool {
		key := c.chunks[ref].key
		repeated := seen[key]
		seen[key] = true
		return repeated
	})
}

// link finds the vector of ch, and reports whether there is one.
func (c *Catalog) link(ch *chunkEntry) bool {
	if ch.vector == unembedded {
		if position, ok := c.vectors.indexes[ch.key]; ok {
			ch.vector = position
		}
	}
	return ch.vector != unembedded
}

// AddVectors records vectors of the model in use.
func (c *Catalog) AddVectors(vectors []store.Vector) error {
	if err := c.store.AddVectors(vectors); err != nil {
		return err
	}
	for _, v := range vectors {
		c.vectors.add(v)
	}
	return nil
}
