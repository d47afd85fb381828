package indexer

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/berth/berth/search/internal/bm25"
	"github.com/berth/berth/search/internal/chunk"
	"github.com/berth/berth/search/internal/store"
	"github.com/berth/berth/search/internal/tree"
)

// maxParsers bounds the memory that syntax trees take. One writer would not keep up with more.
const maxParsers = 4

// A parser turns files into changes, on one goroutine at a time.
type parser struct {
	tree     *tree.Tree
	splitter *chunk.Splitter
	analyzer bm25.Analyzer
}

type parsers []*parser

func newParsers(t *tree.Tree, jobs int) parsers {
	ps := make(parsers, min(jobs, runtime.GOMAXPROCS(0), maxParsers))
	for i := range ps {
		ps[i] = &parser{tree: t, splitter: chunk.NewSplitter()}
	}
	return ps
}

func (ps parsers) close() {
	for _, p := range ps {
		p.splitter.Close()
	}
}

// start begins to parse jobs. Wait returns their changes in order, without
// those that ctx cut short.
func (ps parsers) start(ctx context.Context, jobs []job) (wait func() []store.Change) {
	changes := make([]store.Change, len(jobs))
	var taken atomic.Int64
	var wg sync.WaitGroup
	for _, p := range ps {
		wg.Go(func() {
			for i := taken.Add(1) - 1; i < int64(len(jobs)); i = taken.Add(1) - 1 {
				change := p.parse(ctx, jobs[i])
				if ctx.Err() != nil {
					return
				}
				changes[i] = change
			}
		})
	}
	return func() []store.Change {
		wg.Wait()
		return slices.DeleteFunc(changes, func(c store.Change) bool { return c.Path == "" })
	}
}

func (p *parser) parse(ctx context.Context, j job) store.Change {
	c := store.Change{File: store.File{Path: j.Path, Stamp: int64(j.Stamp)}}
	data, err := p.tree.Read(j.File)
	if err != nil {
		// It counts as empty, until the next update tries again.
		data, c.Stamp = nil, int64(tree.Unsure)
	}
	c.Digest = store.Sum(data)
	same, syntaxOf := j.known && c.Digest == j.old.Digest, j.Path
	if j.attempts == alone || j.attempts == byLines && same {
		c.Attempts, syntaxOf = byLines, j.Path+".txt"
	}
	if same {
		c.Kind, c.Chunks = store.Touched, j.old.Chunks
		return c
	}
	for _, part := range p.splitter.Split(ctx, syntaxOf, data) {
		content := store.Content{Name: part.Name, Text: part.Text}
		c.Contents = append(c.Contents, content)
		c.Parts = append(c.Parts, store.Chunk{
			Path: j.Path, StartLine: part.StartLine, EndLine: part.EndLine,
			Key: content.Key(), Terms: p.analyzer.Analyze(j.Path, part.Name, part.Text),
		})
	}
	c.Kind, c.Chunks = store.Replaced, len(c.Parts)
	return c
}
