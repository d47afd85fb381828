package snapshot

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

// Collect drops a tenant's snapshots whose sessions are gone, and those that
// have been unfinished for an hour, and frees the chunks that no snapshot uses.
// What was stored or shared since an unfinished one began waits for a later call.
//
// exists must know of a session before its first snapshot is begun or linked.
// Collect reads each of the tenant's manifests, and frees nothing if one is
// damaged.
func (s *Store) Collect(ctx context.Context, tenant string, exists func(ctx context.Context, session string) (bool, error)) error {
	if err := checkTokens(tenant); err != nil {
		return err
	}
	c := &collector{Store: s, tenant: tenant, exists: exists, stored: map[Hash][]uint64{}, used: map[Hash]uint64{}, walked: map[ref]bool{}}
	if err := c.run(ctx); err != nil {
		return fmt.Errorf("collect the snapshots of %s: %w", tenant, err)
	}
	return nil
}

// PurgeTenant deletes all of a tenant's snapshots and chunks. It may be repeated,
// which deletes what a writer has stored since.
func (s *Store) PurgeTenant(ctx context.Context, tenant string) error {
	return s.Collect(ctx, tenant, func(context.Context, string) (bool, error) { return false, nil })
}

// A collector makes one pass over a tenant.
type collector struct {
	*Store
	tenant string
	exists func(ctx context.Context, session string) (bool, error)

	now     time.Time         // by the server's clock
	horizon uint64            // an entry that was written after it may be in use
	stored  map[Hash][]uint64 // the births of the objects, for each hash with one or with an entry
	used    map[Hash]uint64   // the latest birth that a record names
	walked  map[ref]bool      // the pages whose chunks are in used
}

func (c *collector) run(ctx context.Context) (err error) {
	if _, _, err = c.stream.list(ctx, entryPrefix+c.tenant+".>", c.note); err != nil {
		return err
	}
	if c.horizon, c.now, err = c.stream.list(ctx, dataPrefix+c.tenant+".>", c.note); err != nil {
		return err
	}
	if err := c.scan(ctx, recordPrefix+c.tenant+".>", func(record message) error { return c.visit(ctx, record) }); err != nil {
		return err
	}

	maps.DeleteFunc(c.stored, func(hash Hash, births []uint64) bool { return len(births) == 1 && births[0] == c.used[hash] })
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(c.width)
	for _, hash := range slices.SortedFunc(maps.Keys(c.stored), func(a, b Hash) int { return bytes.Compare(a[:], b[:]) }) {
		group.Go(func() error { return c.sweep(ctx, hash) })
	}
	return group.Wait()
}

// note adds the subject of an entry, or of an object's data, to stored.
func (c *collector) note(subject string) {
	const hashToken, birthToken = 4, 5
	tokens := strings.Split(subject, ".")
	digest, err := hex.DecodeString(tokens[hashToken])
	if err != nil || len(digest) != len(Hash{}) {
		return // not this package's
	}
	births := c.stored[Hash(digest)]
	if len(tokens) > birthToken {
		if birth, err := strconv.ParseUint(tokens[birthToken], 10, 64); err == nil {
			births = append(births, birth)
		}
	}
	slices.Sort(births)
	c.stored[Hash(digest)] = births
}

// visit drops a record, or spares what it holds.
func (c *collector) visit(ctx context.Context, record message) error {
	id, draft := parseRecord(record)
	wanted, err := c.exists(ctx, id.Session)
	if err != nil {
		return err
	} else if !wanted || draft && c.now.Sub(record.time) > c.stream.timing.draft {
		return c.drop(ctx, record)
	}
	if draft {
		c.horizon = min(c.horizon, record.seq)
	}
	err = c.spare(ctx, record)
	if errors.Is(err, errDamaged) && errors.Is(c.stream.confirm(ctx, record.unchanged()), errStale) {
		return nil // it has been dropped, and another collector was faster
	} else if err != nil {
		return fmt.Errorf("read the snapshot %s: %w", id, err)
	}
	return nil
}

// spare adds what a record names to used.
func (c *collector) spare(ctx context.Context, record message) error {
	pages, err := pagesOf(record)
	if err != nil {
		return err
	}
	for _, page := range pages {
		if c.walked[page] {
			continue
		}
		chunks, err := c.readPage(ctx, c.tenant, page)
		if err != nil {
			return err
		}
		c.walked[page] = true
		for _, r := range append(chunks, page) {
			c.used[r.hash] = max(c.used[r.hash], r.birth)
		}
	}
	return nil
}

// sweep deletes the objects of a hash that have no entry, or can be rid of it.
func (c *collector) sweep(ctx context.Context, hash Hash) error {
	oldest, err := c.retire(ctx, hash)
	if err != nil {
		return err
	}
	for _, birth := range c.stored[hash] {
		if birth >= oldest {
			break
		}
		if err := c.erase(ctx, c.tenant, ref{hash: hash, birth: birth}); err != nil {
			return err
		}
	}
	return nil
}

// retire removes the entry of a hash unless it may be in use. No object that
// was born before the sequence it returns has an entry, or ever will.
func (c *collector) retire(ctx context.Context, hash Hash) (oldest uint64, err error) {
	subject := entrySubject(c.tenant, hash)
	err = c.stream.timing.settle(ctx, func() error {
		entry, err := c.stream.last(ctx, subject)
		if err != nil {
			return err
		}
		if entry.exists() {
			if oldest, err = birthOf(entry); err != nil || entry.seq > c.horizon || oldest <= c.used[hash] {
				return err
			}
		}
		oldest, err = c.stream.remove(ctx, subject, condition{subject, entry.seq})
		return err
	})
	return oldest, err
}
