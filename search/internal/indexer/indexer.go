// Package indexer brings the catalog up to date with the tree.
//
// Files are parsed in batches, on all processors, while the batch before is
// written. A parser can take the process down, so each batch is noted before it
// begins. The files of a batch that never ended are tried again one at a time,
// since most often the process was merely killed. A file that does not come
// back even then is split by lines, until its content changes: it may
// merely have been killed twice.
package indexer

import (
	"context"
	"slices"

	"github.com/berth/berth/search/internal/catalog"
	"github.com/berth/berth/search/internal/chunk"
	"github.com/berth/berth/search/internal/store"
	"github.com/berth/berth/search/internal/tree"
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

// An Indexer is for one goroutine.
type Indexer struct {
	Tree    *tree.Tree
	Store   *store.Store
	Catalog *catalog.Catalog
}

// A job is a file that may have changed.
type job struct {
	tree.File
	old      store.File
	known    bool // whether there is an old
	attempts int
}

// Update indexes what has changed, and reports whether any content had. What it
// finished before an error is kept.
func (x Indexer) Update(ctx context.Context, progress func(done, total int)) (changed bool, err error) {
	files, err := x.Tree.Scan(ctx)
	if err != nil {
		return false, err
	}
	jobs, removals := x.compare(files)
	u := update{Indexer: x, total: len(jobs), progress: progress}
	if err := u.apply(removals); err != nil {
		return false, err
	}
	if len(jobs) > 0 {
		if err := u.run(ctx, jobs); err != nil {
			return false, err
		}
	}
	return u.changed, x.Catalog.Compact(ctx)
}

// compare returns the files to read, and the changes for those that are gone.
func (x Indexer) compare(files []tree.File) (jobs []job, removals []store.Change) {
	kept := make([]string, 0, len(files))
	for _, f := range files {
		old, known := x.Catalog.File(f.Path)
		if !known || !f.Stamp.Same(tree.Stamp(old.Stamp)) {
			if !chunk.Wanted(f.Path, f.Size) {
				continue
			}
			jobs = append(jobs, job{File: f, old: old, known: known})
		}
		if known {
			kept = append(kept, f.Path)
		}
	}
	if len(kept) == x.Catalog.Len() {
		return jobs, nil
	}
	slices.Sort(kept)
	for path := range x.Catalog.Paths() {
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

func (u *update) run(ctx context.Context, jobs []job) error {
	attempts, err := u.Store.Attempts()
	if err != nil {
		return err
	}
	u.parsers = newParsers(u.Tree, len(jobs))
	defer u.parsers.close()
	var trusted []job
	for _, j := range jobs {
		if j.attempts = attempts[j.Path]; j.attempts == 0 {
			trusted = append(trusted, j)
		} else if err := u.index(ctx, []job{j}, alone); err != nil {
			return err
		}
	}
	return u.index(ctx, trusted, inBatch)
}

// index parses and records jobs, which all have the same attempts so far. While
// a file is being parsed, the store has count in their place.
func (u *update) index(ctx context.Context, jobs []job, count int) (err error) {
	recorded, begun := 0, 0
	defer func() {
		if open := jobs[recorded:begun]; len(open) > 0 && err != nil {
			// The process outlived the attempt, so that says nothing of the files.
			// Should this fail too, they are only tried with more care.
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

func nextBatch(jobs []job) []job {
	n, size := 0, int64(0)
	for ; n < min(len(jobs), batchFiles) && size < batchBytes; n++ {
		size += jobs[n].Size
	}
	return jobs[:n]
}

func paths(jobs []job) []string {
	list := make([]string, len(jobs))
	for i, j := range jobs {
		list[i] = j.Path
	}
	return list
}
