package store

import (
	"fmt"

	"github.com/berth/berth/search/internal/vector"
)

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

// SetModel deletes all vectors, to make way for those of m.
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
