package catalog

import (
	"context"
	"fmt"
	"slices"

	"github.com/berth/berth/search/internal/store"
)

const unembedded = -1

// vectors holds the sketches of one model's vectors.
type vectors struct {
	model    store.Model
	places   map[store.Digest]int32
	ids      []int64 // by place
	sketches []byte  // by place, each of sketchSize bytes

	sketchSize int
}

func (vs *vectors) add(v store.Vector) {
	vs.places[v.Key] = int32(len(vs.ids))
	vs.ids = append(vs.ids, v.ID)
	vs.sketches, vs.sketchSize = append(vs.sketches, v.Sketch...), len(v.Sketch)
}

func (vs *vectors) sketch(place int32) []byte {
	return vs.sketches[int(place)*vs.sketchSize:][:vs.sketchSize]
}

func (c *Catalog) loadVectors(ctx context.Context) error {
	model, err := c.store.Model()
	if err != nil {
		return err
	}
	c.vectors = vectors{model: model, places: map[store.Digest]int32{}}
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
	c.vectors = vectors{model: m, places: map[store.Digest]int32{}}
	for i := range c.chunks {
		c.chunks[i].vector = unembedded
	}
	return nil
}

// Unembedded returns one chunk for each content that has no vector, in order of place.
func (c *Catalog) Unembedded() []Ref {
	var refs []Ref
	for i := range c.chunks {
		if ch := &c.chunks[i]; ch.file != nil && !c.link(ch) {
			refs = append(refs, Ref(i))
		}
	}
	slices.SortFunc(refs, c.byPlace)
	seen := map[store.Digest]bool{}
	return slices.DeleteFunc(refs, func(ref Ref) bool {
		key := c.chunks[ref].key
		repeated := seen[key]
		seen[key] = true
		return repeated
	})
}

// link finds the vector of ch, and reports whether there is one.
func (c *Catalog) link(ch *chunk) bool {
	if ch.vector == unembedded {
		if place, ok := c.vectors.places[ch.key]; ok {
			ch.vector = place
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
