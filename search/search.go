package search

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/berth/berth/search/internal/embedding"
	"github.com/berth/berth/search/internal/indexer"
	"github.com/berth/berth/search/internal/store"
)

const (
	defaultLimit = 10
	maxQuery     = 4 << 10

	// maxPasses bounds the chase after files that never stop changing.
	maxPasses = 3

	keywordsOnly = "ranked by keywords only: "
)

// An Embedder turns texts into vectors that are close when their meanings are.
type Embedder interface {
	// Embed returns one vector for each text, and the model's identity. With no
	// texts it returns the identity alone, cheaply. A search sends at most 128
	// texts and 256 KiB in a call. When the identity or the dimension changes,
	// everything is embedded again.
	Embed(ctx context.Context, texts []string) (model string, vectors [][]float32, err error)
}

// A Query is a question, and the means to answer it.
type Query struct {
	// Text is words or identifiers, in any language. It has no syntax. Only its first 4 KiB count.
	Text string
	// Limit is the most hits to return. Zero means 10.
	Limit int
	// Embedder may be nil, to rank by keywords only.
	Embedder Embedder
	// Progress, unless nil, gets a line now and then during long work, on the goroutine that searches.
	Progress func(string)
}

// A Result is the answer to a query.
type Result struct {
	Hits []Hit  // best first
	Note string // why the ranking is by keywords only, or "" if it is not
}

// A Hit is a part of a file, most often one declaration.
type Hit struct {
	Path               string // relative to the root
	StartLine, EndLine int    // from 1, inclusive
	Name               string // what it declares, or its heading; may be ""
	Text               string // the lines, as UTF-8 with LF endings
}

// Search brings the index up to date and answers q. The hits reflect every
// change made before the call. An embedder that fails is no error: the result
// has a note, and the next search tries it again. Indexing that was done before
// a cancellation, or before the process died, is kept.
func (x *Index) Search(ctx context.Context, q Query) (Result, error) {
	q.Text = strings.TrimSpace(q.Text)
	q.Text = strings.ToValidUTF8(q.Text[:min(len(q.Text), maxQuery)], " ")
	if q.Text == "" {
		return Result{}, errors.New("search: the query is empty")
	}
	if q.Limit < 0 {
		return Result{}, fmt.Errorf("search: the limit %d is negative", q.Limit)
	}
	select {
	case x.turn <- struct{}{}:
		defer func() { <-x.turn }()
	case <-ctx.Done():
		return Result{}, fmt.Errorf("search: %w", ctx.Err())
	}
	if x.closed {
		return Result{}, fmt.Errorf("search: %w", fs.ErrClosed)
	}
	p := progress(q.Progress)
	result, err := x.search(ctx, q, p)
	if errors.Is(err, store.ErrDamaged) {
		p.say("Rebuilding the damaged index")
		if err = x.rebuild(ctx); err == nil {
			result, err = x.search(ctx, q, p)
		}
	}
	if err != nil {
		return Result{}, fmt.Errorf("search: %w", err)
	}
	return result, nil
}

func (x *Index) search(ctx context.Context, q Query, p progress) (Result, error) {
	if x.store == nil {
		if err := x.load(ctx); err != nil {
			return Result{}, err
		}
	}
	embedded, note, err := x.prepare(ctx, q, p)
	if err != nil {
		return Result{}, err
	}
	refs, err := x.catalog.Find(q.Text, embedded, cmp.Or(q.Limit, defaultLimit))
	if err != nil {
		return Result{}, err
	}
	result := Result{Note: note}
	for _, ref := range refs {
		found, err := x.catalog.Passage(ref)
		if err != nil {
			return Result{}, err
		}
		result.Hits = append(result.Hits, Hit{found.Path, found.StartLine, found.EndLine, found.Name, found.Text})
	}
	return result, nil
}

// prepare brings the index up to date. It returns the query's vector, or else a
// note on why there is none.
func (x *Index) prepare(ctx context.Context, q Query, p progress) (vector []float32, note string, err error) {
	var embedded *embedding.Query
	unusable := errors.New("no embedding model is set")
	if q.Embedder != nil {
		embedded, unusable = embedding.NewQuery(ctx, q.Embedder.Embed, q.Text)
	}
	files := indexer.Indexer{Tree: x.tree, Store: x.store, Catalog: x.catalog}
	renewed := false
	// Files can change during any work, so the last pass is one that found none to do.
	for pass, worked := 0, true; worked && pass < maxPasses; pass++ {
		if worked, err = files.Update(ctx, p.counter("Indexing", "files")); err != nil {
			return nil, "", err
		}
		if unusable != nil {
			continue
		}
		n, err := embedded.Cover(ctx, x.catalog, p.counter("Embedding", "chunks"))
		if errors.Is(err, embedding.ErrChanged) && !renewed {
			// The query's vector may have come from a cache that has only now seen the change.
			renewed = true
			if embedded, err = embedding.NewQuery(ctx, q.Embedder.Embed, q.Text); err == nil {
				n, err = embedded.Cover(ctx, x.catalog, p.counter("Embedding", "chunks"))
			}
		}
		if errors.Is(err, embedding.ErrFailed) {
			unusable = err
		} else if err != nil {
			return nil, "", err
		}
		worked = worked || n > 0 || unusable != nil
	}
	if unusable != nil {
		return nil, keywordsOnly + unusable.Error(), ctx.Err()
	}
	return embedded.Vector, "", nil
}
