package search

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/berth/berth/search/internal/index"
	"github.com/berth/berth/search/internal/store"
)

const (
	defaultLimit = 10
	maxQuery     = 4 << 10

	// maxPasses bounds how often the index is updated in one search, when files
	// keep changing.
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

// A Query is a search request.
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
func (ix *Index) Search(ctx context.Context, q Query) (Result, error) {
	q.Text = strings.TrimSpace(q.Text)
	q.Text = strings.ToValidUTF8(q.Text[:min(len(q.Text), maxQuery)], " ")
	if q.Text == "" {
		return Result{}, errors.New("search: the query is empty")
	}
	if q.Limit < 0 {
		return Result{}, fmt.Errorf("search: the limit %d is negative", q.Limit)
	}
	select {
	case ix.lock <- struct{}{}:
		defer func() { <-ix.lock }()
	case <-ctx.Done():
		return Result{}, fmt.Errorf("search: %w", ctx.Err())
	}
	if ix.closed {
		return Result{}, fmt.Errorf("search: %w", fs.ErrClosed)
	}
	p := progress(q.Progress)
	result, err := ix.search(ctx, q, p)
	if errors.Is(err, store.ErrDamaged) {
		p.report("Rebuilding the damaged index")
		err = ix.rebuild(ctx)
		if err == nil {
			result, err = ix.search(ctx, q, p)
		}
	}
	if err != nil {
		return Result{}, fmt.Errorf("search: %w", err)
	}
	return result, nil
}

func (ix *Index) search(ctx context.Context, q Query, p progress) (Result, error) {
	if ix.store == nil {
		if err := ix.load(ctx); err != nil {
			return Result{}, err
		}
	}
	embedded, note, err := ix.prepare(ctx, q, p)
	if err != nil {
		return Result{}, err
	}
	refs, err := ix.catalog.Find(q.Text, embedded, cmp.Or(q.Limit, defaultLimit))
	if err != nil {
		return Result{}, err
	}
	result := Result{Note: note}
	for _, ref := range refs {
		found, err := ix.catalog.Passage(ref)
		if err != nil {
			return Result{}, err
		}
		result.Hits = append(result.Hits, Hit{found.Path, found.StartLine, found.EndLine, found.Name, found.Text})
	}
	return result, nil
}

// prepare brings the index up to date. It returns the query's vector, or else a
// note on why there is none.
func (ix *Index) prepare(ctx context.Context, q Query, p progress) (vector []float32, note string, err error) {
	var embedded *index.EmbeddedQuery
	unusable := errors.New("no embedding model is set")
	if q.Embedder != nil {
		embedded, unusable = index.EmbedQuery(ctx, q.Embedder.Embed, q.Text)
	}
	files := index.Indexer{Tree: ix.tree, Store: ix.store, Catalog: ix.catalog}
	renewed := false
	// Files can change during indexing or embedding, so passes repeat until one
	// finds no work.
	for pass, worked := 0, true; worked && pass < maxPasses; pass++ {
		worked, err = files.Update(ctx, p.counter("Indexing", "files"))
		if err != nil {
			return nil, "", err
		}
		if unusable != nil {
			continue
		}
		n, err := embedded.EmbedChunks(ctx, ix.catalog, p.counter("Embedding", "chunks"))
		if errors.Is(err, index.ErrModelChanged) && !renewed {
			// The query's vector may have come from a cache that only now learned
			// of the new model.
			renewed = true
			embedded, err = index.EmbedQuery(ctx, q.Embedder.Embed, q.Text)
			if err == nil {
				n, err = embedded.EmbedChunks(ctx, ix.catalog, p.counter("Embedding", "chunks"))
			}
		}
		if errors.Is(err, index.ErrEmbedding) {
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

const (
	progressInterval = time.Second
	longWork         = 100 // work on at least this many files or chunks is reported as soon as it starts
)

// progress receives the progress lines of one search, at a limited rate. It may be
// nil.
type progress func(string)

func (p progress) report(line string) {
	if p != nil {
		p(line)
	}
}

// counter returns the function that one stage of the work reports to.
func (p progress) counter(verb, things string) func(done, total int) {
	last := time.Now()
	return func(done, total int) {
		if done == 0 && total >= longWork || time.Since(last) >= progressInterval {
			p.report(fmt.Sprintf("%s: %d of %d %s", verb, done, total, things))
			last = time.Now()
		}
	}
}
