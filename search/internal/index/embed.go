package index

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/berth/berth/internal/vector"
	"github.com/berth/berth/search/internal/store"
)

// The most that one call sends, and the most that is accepted back.
const (
	maxTexts     = 128
	maxTextBytes = 256 << 10
	maxDimension = 1 << 14
)

// ErrEmbedding marks an error that came from the embedder rather than from the
// index.
var ErrEmbedding = errors.New("embedding failed")

// ErrModelChanged is the [ErrEmbedding] for a query that was embedded by another
// model than the embedder now uses.
var ErrModelChanged = fmt.Errorf("%w: the model changed", ErrEmbedding)

// An EmbedFunc returns a vector for each text, and the name of its model.
type EmbedFunc func(ctx context.Context, texts []string) (model string, vectors [][]float32, err error)

// An EmbeddedQuery is an embedded query.
type EmbeddedQuery struct {
	Vector []float32
	model  store.Model
	embed  EmbedFunc
}

// EmbedQuery embeds text. Every error is [ErrEmbedding].
func EmbedQuery(ctx context.Context, embed EmbedFunc, text string) (*EmbeddedQuery, error) {
	model, vectors, err := embed.checked(ctx, []string{text})
	if err != nil {
		return nil, err
	}
	return &EmbeddedQuery{Vector: vectors[0], model: model, embed: embed}, nil
}

// EmbedChunks gives every chunk of c a vector from the query's model, keeping each
// batch as it arrives. It returns how many texts it had to embed.
func (q *EmbeddedQuery) EmbedChunks(ctx context.Context, c *Catalog, progress func(done, total int)) (int, error) {
	if err := c.UseModel(q.model); err != nil {
		return 0, err
	}
	refs := c.Unembedded()
	for done := 0; done < len(refs); {
		progress(done, len(refs))
		texts, err := nextTexts(c, refs[done:])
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

// nextTexts returns the texts of as many of refs as one call takes.
func nextTexts(c *Catalog, refs []Ref) ([]string, error) {
	var texts []string
	size := 0
	for _, ref := range refs[:min(len(refs), maxTexts)] {
		p, err := c.Passage(ref)
		if err != nil {
			return nil, err
		}
		text := p.String()
		size += len(text)
		if size > maxTextBytes && len(texts) > 0 {
			break
		}
		texts = append(texts, text)
	}
	return texts, nil
}

func (q *EmbeddedQuery) add(ctx context.Context, c *Catalog, texts []string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	model, vectors, err := q.embed.checked(ctx, texts)
	if err != nil {
		return err
	}
	if model != q.model {
		return fmt.Errorf("%w from %q with %d dimensions to %q with %d",
			ErrModelChanged, q.model.Name, q.model.Dimension, model.Name, model.Dimension)
	}
	packed := make([]store.Vector, len(texts))
	for i, text := range texts {
		packed[i] = store.Vector{Key: store.Sum([]byte(text)), Vector: vector.Pack(vectors[i])}
	}
	return c.AddVectors(packed)
}

// checked embeds one or more texts, and validates the vectors.
func (embed EmbedFunc) checked(ctx context.Context, texts []string) (store.Model, [][]float32, error) {
	name, vectors, err := embed(ctx, texts)
	if err == nil {
		err = checkVectors(vectors, len(texts))
	}
	if err != nil {
		return store.Model{}, nil, fmt.Errorf("%w: %w", ErrEmbedding, err)
	}
	return store.Model{Name: name, Dimension: len(vectors[0])}, vectors, nil
}

func checkVectors(vectors [][]float32, want int) error {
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
