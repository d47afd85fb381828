package api

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/coordinator/internal/session"
	"github.com/berth/berth/coordinator/internal/store"
	"github.com/berth/berth/internal/fault"
)

const (
	recordLife = 24 * time.Hour

	// deletesAtOnce bounds the writes of one purge.
	deletesAtOnce = 16
)

// A record is the first use of an Idempotency-Key.
type record struct {
	Fingerprint []byte    `json:"fingerprint"`
	Request     string    `json:"request"`
	Started     time.Time `json:"started"`

	// These are zero until there is an answer to replay.
	Status int    `json:"status,omitempty"`
	Type   string `json:"type,omitempty"`
	Answer []byte `json:"answer,omitempty"` // sealed
}

// A ledger stores records for every coordinator. There may be millions, so none
// is kept in memory.
type ledger struct {
	// records has the keys OWNER.HASH.
	records *store.Table[record]

	// index has TENANT.SESSION.OWNER.HASH for each record that is about a
	// session, and TENANT._.OWNER.HASH for each about a tenant alone.
	index *store.Table[none]
}

func openLedger(ctx context.Context, s *store.Store) (*ledger, error) {
	records, err := store.OpenTable[record](ctx, s, "idempotency", store.TableOptions{TTL: recordLife})
	if err != nil {
		return nil, err
	}
	index, err := store.OpenTable[none](ctx, s, "idempotency_index", store.TableOptions{TTL: recordLife})
	return &ledger{records: records, index: index}, err
}

func recordName(owner, key string) string {
	return fmt.Sprintf("%s.%.16x", owner, sha256.Sum256([]byte(owner+" "+key)))
}

func indexPrefix(subject session.Ref) string {
	return subject.Tenant + "." + cmp.Or(subject.Session, "_") + "."
}

// open stores fresh unless the name has a record, and returns the one it has then.
func (l *ledger) open(ctx context.Context, name string, fresh record, subject session.Ref) (record, error) {
	for {
		if _, err := l.records.Create(ctx, name, fresh); err == nil {
			return fresh, l.file(ctx, name, subject)
		} else if !errors.Is(err, fault.Conflict) {
			return record{}, err
		}
		if entry, err := l.records.Get(ctx, name); !errors.Is(err, fault.NotFound) {
			return entry.Value, err
		}
	}
}

// file has a record purged with its subject.
func (l *ledger) file(ctx context.Context, name string, subject session.Ref) error {
	if subject.Session == "" && (subject.Tenant == "" || strings.HasPrefix(name, subject.Tenant+".")) {
		return nil // it has none, or goes with its owner
	}
	if _, err := l.index.Create(ctx, indexPrefix(subject)+name, none{}); !errors.Is(err, fault.Conflict) {
		return err
	}
	return nil
}

// purge removes the records about a session, or all of a tenant's.
func (l *ledger) purge(ctx context.Context, subject session.Ref) error {
	prefix := indexPrefix(subject)
	filed, err := l.index.Keys(ctx, prefix)
	if err != nil {
		return fmt.Errorf("list idempotency records: %w", err)
	}
	var deletes errgroup.Group
	deletes.SetLimit(deletesAtOnce)
	for _, key := range filed {
		deletes.Go(func() error { return l.records.Delete(ctx, strings.TrimPrefix(key, prefix)) })
	}
	if err := deletes.Wait(); err != nil {
		return fmt.Errorf("delete idempotency records: %w", err)
	}
	if subject.Session != "" {
		return l.index.DeletePrefix(ctx, prefix)
	}
	return errors.Join(l.records.DeletePrefix(ctx, subject.Tenant+"."), l.index.DeletePrefix(ctx, subject.Tenant+"."))
}
