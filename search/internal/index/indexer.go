package index

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/berth/berth/search/internal/chunk"
	"github.com/berth/berth/search/internal/store"
)

// A batch ends with the file that takes it to one of these.
const (
	batchFiles = 128
	batchBytes = 1 << 20
)

// The counts of unfinished attempts that a file can have.
const (
	inBatch = 1 // it was among others
	alone   = 2 // it was the only one, so it may be the cause
	byLines = 3 // after that, the content that is indexed was split by lines
)

// An Indexer brings the catalog up to date with the tree. It is not safe for
// concurrent use.
//
// Files are parsed in batches, on all processors, while the previous batch is
// written. A parser can crash the process, so each batch is recorded in the store
// before it begins. The files of a batch that never finished are retried one at a
// time, since most often the process was merely killed. A file that fails alone as
// well is split by lines, but only until its content changes, since the process
// may have been killed twice.
type Indexer struct {
	Tree    *Tree
	Store   *store.Store
	Catalog *Catalog
}

// A pendingFile is a file that may have changed.
type pendingFile struct {
	scannedFile
	old      store.File
	known    bool // whether old is set
	attempts int
}

// Update indexes what has changed, and reports whether any content had. What it
// finished before an error is kept.
func (ix Indexer) Update(ctx context.Context, progress func(done, total int)) (changed bool, err error) {
	files, err := ix.Tree.scan(ctx)
	if err != nil {
		return false, err
	}
	jobs, removals := ix.compare(files)
	u := update{Indexer: ix, total: len(jobs), progress: progress}
	if err := u.apply(removals); err != nil {
		return false, err
	}
	if len(jobs) > 0 {
		if err := u.run(ctx, jobs); err != nil {
			return false, err
		}
	}
	return u.changed, ix.Catalog.Compact(ctx)
}

// compare returns the files to read, and the changes for those that are gone.
func (ix Indexer) compare(files []scannedFile) (jobs []pendingFile, removals []store.Change) {
	kept := make([]string, 0, len(files))
	for _, f := range files {
		old, known := ix.Catalog.File(f.Path)
		if !known || !f.fingerprint.Same(fingerprint(old.Stamp)) {
			if !chunk.Wanted(f.Path, f.Size) {
				continue
			}
			jobs = append(jobs, pendingFile{scannedFile: ix.Tree.forReading(f), old: old, known: known})
		}
		if known {
			kept = append(kept, f.Path)
		}
	}
	if len(kept) == ix.Catalog.Len() {
		return jobs, nil
	}
	slices.Sort(kept)
	for path := range ix.Catalog.Paths() {
		if _, ok := slices.BinarySearch(kept, path); !ok {
			removals = append(removals, store.Change{Kind: store.Removed, File: store.File{Path: path}})
		}
	}
	return jobs, removals
}

// An update is one run over the files that may have changed.
type update struct {
	Indexer
	parsers     parsers
	progress    func(done, total int)
	done, total int
	changed     bool
}

func (u *update) run(ctx context.Context, jobs []pendingFile) error {
	attempts, err := u.Store.Attempts()
	if err != nil {
		return err
	}
	u.parsers = newParsers(u.Tree, len(jobs))
	defer u.parsers.close()
	var trusted []pendingFile
	for _, j := range jobs {
		j.attempts = attempts[j.Path]
		if j.attempts == 0 {
			trusted = append(trusted, j)
		} else if err := u.index(ctx, []pendingFile{j}, alone); err != nil {
			return err
		}
	}
	return u.index(ctx, trusted, inBatch)
}

// index parses and records files that all have the same number of earlier
// attempts. While a file is being parsed, the store has count as its attempts.
func (u *update) index(ctx context.Context, jobs []pendingFile, count int) (err error) {
	recorded, begun := 0, 0
	defer func() {
		if open := jobs[recorded:begun]; len(open) > 0 && err != nil {
			// The process survived, so the failure doesn't implicate the files. If
			// resetting the count fails too, they are merely retried one at a
			// time.
			_ = u.Store.SetAttempts(paths(open), open[0].attempts)
		}
	}()
	var parsed []store.Change
	for begun < len(jobs) && ctx.Err() == nil {
		u.progress(u.done, u.total)
		batch := nextBatch(jobs[begun:])
		if err := u.Store.SetAttempts(paths(batch), count); err != nil {
			return err
		}
		wait := u.parsers.start(ctx, batch)
		err := u.apply(parsed)
		if err == nil {
			recorded = begun
		}
		parsed = wait()
		begun += len(batch)
		u.done += len(batch)
		if err != nil {
			return err
		}
	}
	if err := u.apply(parsed); err != nil {
		return err
	}
	return ctx.Err()
}

func (u *update) apply(changes []store.Change) error {
	u.changed = u.changed || slices.ContainsFunc(changes, func(c store.Change) bool { return c.Kind != store.Touched })
	return u.Catalog.Apply(changes)
}

func nextBatch(jobs []pendingFile) []pendingFile {
	n, size := 0, int64(0)
	for ; n < min(len(jobs), batchFiles) && size < batchBytes; n++ {
		size += jobs[n].Size
	}
	return jobs[:n]
}

func paths(jobs []pendingFile) []string {
	list := make([]string, len(jobs))
	for i, j := range jobs {
		list[i] = j.Path
	}
	return list
}

// maxParsers bounds the memory that syntax trees take. One writer would not keep up with more.
const maxParsers = 4

// A parser turns files into changes, on one goroutine at a time.
type parser struct {
	tree     *Tree
	splitter *chunk.Splitter
	analyzer analyzer
}

type parsers []*parser

func newParsers(t *Tree, jobs int) parsers {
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
func (ps parsers) start(ctx context.Context, jobs []pendingFile) (wait func() []store.Change) {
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

func (p *parser) parse(ctx context.Context, j pendingFile) store.Change {
	c := store.Change{File: store.File{Path: j.Path, Stamp: int64(j.fingerprint)}}
	data, err := p.tree.read(j.scannedFile)
	if err != nil {
		// It counts as empty, until the next update tries again.
		data, c.Stamp = nil, int64(untrusted)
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
