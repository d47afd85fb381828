package store

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"

	"github.com/berth/berth/internal/vector"
)

// A Digest identifies content.
type Digest int64

// Sum returns the digest of data.
func Sum(data []byte) Digest {
	sum := sha256.Sum256(data)
	return Digest(binary.LittleEndian.Uint64(sum[:]))
}

// A File is a file as it was when it was indexed.
type File struct {
	Path   string
	Stamp  int64
	Digest Digest
	Chunks int
}

// A Chunk is a part of a file, without its content.
type Chunk struct {
	ID                 int64
	Path               string
	StartLine, EndLine int
	Key                Digest // of its content
	Terms              []byte
}

func (c *Chunk) checksum() int64 {
	return checksum([]byte(c.Path), c.Terms, int64(c.StartLine), int64(c.EndLine), int64(c.Key))
}

// Content is a chunk's name and text, independent of its file and position.
type Content struct{ Name, Text string }

// String returns the content as it is embedded.
func (c Content) String() string {
	if c.Name == "" {
		return c.Text
	}
	return c.Name + "\n" + c.Text
}

// Key returns the digest of the content.
func (c Content) Key() Digest { return Sum([]byte(c.String())) }

// A Change is an update to the record of one file.
type Change struct {
	File
	Kind     ChangeKind
	Parts    []Chunk   // if Replaced
	Contents []Content // one for each of Parts
	Attempts int       // how many unfinished attempts to remember
}

// A ChangeKind says what became of a file.
type ChangeKind int

// The kinds of change.
const (
	Touched  ChangeKind = iota // only its stamp is new
	Replaced                   // it is new, or its content is
	Removed
)

// Apply records changes, and sets the ids of their chunks.
func (s *Store) Apply(changes []Change) error {
	return s.write(func(w *writer) {
		for _, c := range changes {
			w.setAttempts(c.Path, c.Attempts)
			if c.Kind != Touched {
				w.exec("deleteTexts", c.Path)
				w.exec("deleteChunks", c.Path)
			}
			if c.Kind == Removed {
				w.exec("deleteFile", c.Path)
				continue
			}
			w.exec("putFile", c.Path, c.Stamp, int64(c.Digest), c.Chunks)
			for i := range c.Parts {
				p := &c.Parts[i]
				p.ID = w.exec("addChunk", p.Path, p.StartLine, p.EndLine, int64(p.Key), p.Terms, p.checksum())
				w.exec("addText", p.ID, c.Contents[i].Name, c.Contents[i].Text)
			}
		}
	})
}

// Files visits every file.
func (s *Store) Files(visit func(File)) error {
	var f File
	return s.rows("files", func() error { visit(f); return nil }, &f.Path, &f.Stamp, &f.Digest, &f.Chunks)
}

// Chunks visits every chunk, those of one file together. An error from visit is returned.
func (s *Store) Chunks(visit func(Chunk) error) error {
	var c Chunk
	var sum int64
	return s.rows("chunks", func() error {
		if sum != c.checksum() {
			return fmt.Errorf("%w: chunk %d fails its checksum", ErrDamaged, c.ID)
		}
		return visit(c)
	}, &c.ID, &c.Path, &c.StartLine, &c.EndLine, &c.Key, &c.Terms, &sum)
}

// Content returns the content of the chunk with this id and key.
func (s *Store) Content(id int64, key Digest) (Content, error) {
	var c Content
	if err := s.row("text", []any{id}, &c.Name, &c.Text); err != nil {
		return Content{}, err
	} else if c.Key() != key {
		return Content{}, fmt.Errorf("%w: the text of chunk %d has changed", ErrDamaged, id)
	}
	return c, nil
}

// Attempts returns, by path, how often the parsing of a file began and did not end.
func (s *Store) Attempts() (map[string]int, error) {
	attempts := map[string]int{}
	var path string
	var count int
	err := s.rows("attempts", func() error { attempts[path] = count; return nil }, &path, &count)
	return attempts, err
}

// SetAttempts gives files their count of attempts.
func (s *Store) SetAttempts(paths []string, count int) error {
	return s.write(func(w *writer) {
		for _, path := range paths {
			w.setAttempts(path, count)
		}
	})
}

func (w *writer) setAttempts(path string, count int) {
	if count == 0 {
		w.exec("deleteAttempts", path)
	} else {
		w.exec("setAttempts", path, count)
	}
}

// A Model is a source of vectors that can be compared with each other.
type Model struct {
	Name      string
	Dimension int
}

// A Vector is the embedding of all chunks with one key.
type Vector struct {
	vector.Vector
	ID  int64
	Key Digest
}

func (v *Vector) checksum() int64 { return checksum(v.Sketch, v.Values, int64(v.Key)) }

func (v *Vector) verify(sum int64) error {
	if sum != v.checksum() {
		return fmt.Errorf("%w: vector %d fails its checksum", ErrDamaged, v.ID)
	}
	return nil
}

// Model returns the model of the vectors.
func (s *Store) Model() (Model, error) {
	var m Model
	err := s.row("model", nil, &m.Name, &m.Dimension)
	return m, err
}

// SetModel deletes all vectors, and records m as the model of future ones.
func (s *Store) SetModel(m Model) error {
	return s.write(func(w *writer) {
		w.exec("deleteVectors")
		w.exec("setModel", m.Name, m.Dimension)
	})
}

// AddVectors records vectors, and sets their ids.
func (s *Store) AddVectors(vectors []Vector) error {
	return s.write(func(w *writer) {
		for i := range vectors {
			v := &vectors[i]
			v.ID = w.exec("addVector", int64(v.Key), v.Sketch, v.Values, v.checksum())
		}
	})
}

// DeleteUnusedVectors deletes the vectors that belong to no chunk.
func (s *Store) DeleteUnusedVectors() error {
	return s.write(func(w *writer) { w.exec("deleteUnusedVectors") })
}

// Vectors visits every vector. An error from visit is returned.
func (s *Store) Vectors(visit func(Vector) error) error {
	var v Vector
	var sum int64
	return s.rows("vectors", func() error {
		if err := v.verify(sum); err != nil {
			return err
		}
		return visit(v)
	}, &v.ID, &v.Key, &v.Sketch, &v.Values, &sum)
}

// Vector returns the vector with this id.
func (s *Store) Vector(id int64) (Vector, error) {
	var v Vector
	var sum int64
	if err := s.row("vector", []any{id}, &v.ID, &v.Key, &v.Sketch, &v.Values, &sum); err != nil {
		return Vector{}, err
	}
	return v, v.verify(sum)
}
