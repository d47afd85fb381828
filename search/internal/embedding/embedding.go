// Package embedding gets vectors from an embedder that may fail or answer nonsense.
package embedding

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/berth/berth/search/internal/catalog"
	"github.com/berth/berth/search/internal/store"
	"github.com/berth/berth/search/internal/vector"
)

// The most that one call sends, and the most that is accepted back.
const (
	maxTexts     = 128
	maxBytes     = 256 << 10
	maxDimension = 1 << 14
)

// ErrFailed marks an error that is the embedder's, and not the index's.
var ErrFailed = errors.New("embedding failed")

// ErrChanged is the [ErrFailed] of a query whose vector is not from the model that now answers.
var ErrChanged = fmt.Errorf("%w: the model changed", ErrFailed)

// A Func returns a vector for each text, and the name of its model.
type Func func(ctx context.Context, texts []string) (model string, vectors [][]float32, err error)

// A Query is an embedded query.
type Query struct {
	Vector []float32
	model  store.Model
	embed  Func
}

// NewQuery embeds text. Every error is [ErrFailed].
func NewQuery(ctx context.Context, embed Func, text string) (*Query, error) {
	model, vectors, err := embed.checked(ctx, []string{text})
	if err != nil {
		return nil, err
	}
	return &Query{Vector: vectors[0], model: model, embed: embed}, nil
}

// Cover gives every chunk of c a vector from the query's model, keeping each
// batch as it arrives. It returns how many texts it had to embed.
func (q *Query) Cover(ctx context.Context, c *catalog.Catalog, progress func(done, total int)) (int, error) {
	if err := c.UseModel(q.model); err != nil {
		return 0, err
	}
	refs := c.Unembedded()
	for done := 0; done < len(refs); {
		progress(done, len(refs))
		texts, err := nextBatch(c, refs[done:])
		if err == nil {
			err = q.add(ctx, c, texts)
		}
		if err != nil {
			return done, err
		}
		done += len(texts)
	}
	return len(refs), nil
}

// nextBatch returns the texts of as many of refs as one call takes.
func nextBatch(c *catalog.Catalog, refs []catalog.Ref) ([]string, error) {
	var texts []string
	size := 0
	for _, ref := range refs[:min(len(refs), maxTexts)] {
		p, err := c.Passage(ref)
		if err != nil {
			return nil, err
		}
		text := p.String()
		if size += len(text); size > maxBytes && len(texts) > 0 {
			break
		}
		texts = append(texts, text)
	}
	return texts, nil
}

func (q *Query) add(ctx context.Context, c *catalog.Catalog, texts []string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	model, vectors, err := q.embed.checked(ctx, texts)
	if err != nil {
		return err
	}
	if model != q.model {
		return fmt.Errorf("%w from %q with %d dimensions to %q with %d",
			ErrChanged, q.model.Name, q.model.Dimension, model.Name, model.Dimension)
	}
	packed := make([]store.Vector, len(texts))
	for i, text := range texts {
		packed[i] = store.Vector{Key: store.Sum([]byte(text)), Vector: vector.Pack(vectors[i])}
	}
	return c.AddVectors(packed)
}

// checked embeds at least one text, and refuses an answer that can't be right.
func (embed Func) checked(ctx context.Context, texts []string) (store.Model, [][]float32, error) {
	name, vectors, err := embed(ctx, texts)
	if err == nil {
		err = check(vectors, len(texts))
	}
	if err != nil {
		return store.Model{}, nil, fmt.Errorf("%w: %w", ErrFailed, err)
	}
	return store.Model{Name: name, Dimension: len(vectors[0])}, vectors, nil
}

func check(vectors [][]float32, want int) error {
	if len(vectors) != want {
		return fmt.Errorf("got %d vectors for %d texts", len(vectors), want)
	}
	for _, v := range vectors {
		if len(v) == 0 || len(v) > maxDimension {
			return fmt.Errorf("got a vector of %d dimensions", len(v))
		}
		if len(v) != len(vectors[0]) {
			return fmt.Errorf("got vectors of both %d and %d dimensions", len(vectors[0]), len(v))
		}
		for _, x := range v {
			if math.IsNaN(float64(x)) || math.IsInf(float64(x), 0) {
				return fmt.Errorf("got a vector that holds %v", x)
			}
		}
	}
	return nil
}
