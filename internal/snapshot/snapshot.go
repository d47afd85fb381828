// Package snapshot owns the workspaces that are kept in JetStream's object
// store. A snapshot is a sequence of opaque chunks, each stored once per tenant.
//
// Any number of processes may write, link, prune and collect at once, and any
// may pause or die at any point. Safety rests on no lock and no clock, only on
// the order of one stream, which has three things in it:
//
//   - An object holds a chunk, or a page of a manifest.
//   - An entry names the object for a tenant's hash. The name contains the
//     sequence at which the entry was made, so no later entry names it again.
//   - A record names the pages of a whole snapshot. A draft is the record of an
//     unfinished one, and names the pages of its parent.
//
// The invariant is that an object keeps its entry for as long as a record names
// it, through a page or as one, or a draft is older than the entry's last write.
// An object is deleted only once it has lost its entry. Three rules uphold this:
//
//  1. A writer uses only what its draft names, and objects whose entries were
//     written after its draft. It rewrites an older entry by compare-and-set.
//  2. A record that names anything is written on the condition that the record it
//     derives from is still there: a draft's parent, a commit's draft, a link's
//     source. So a hold on an object only ever moves to a later sequence.
//  3. A collector notes the stream's end, and then reads the records in order
//     until none is left, which can't miss what moves. It removes, by
//     compare-and-set, the entries that they don't name and that are older than
//     that end and than every draft.
//
// A deposed leader may still answer reads, so each read that would do harm if
// it were stale is confirmed by a conditional write.
package snapshot

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/size"
)

const (
	// MaxChunk is the most bytes that a chunk may have.
	MaxChunk = size.MiB

	// MaxChunks is the most chunks that a snapshot may have.
	MaxChunks = 1 << 18

	// Bucket is the object store's name.
	Bucket = "BERTH_SNAPSHOTS"
)

var tokenPattern = regexp.MustCompile(`^[\w-]{1,128}$`)

// An ID names a snapshot. A session's names rise in string order.
type ID struct{ Tenant, Session, Name string }

func (id ID) String() string { return id.Tenant + "/" + id.Session + "/" + id.Name }

func (id ID) check() error { return checkTokens(id.Tenant, id.Session, id.Name) }

// checkTokens keeps dots and wildcards out of subjects.
func checkTokens(tokens ...string) error {
	for _, token := range tokens {
		if !tokenPattern.MatchString(token) {
			return fault.Invalid.Errorf("%.80q can't be part of a snapshot's name: use letters, digits, - and _", token)
		}
	}
	return nil
}

// A Hash is the SHA-256 of a chunk's bytes.
type Hash [sha256.Size]byte

func (h Hash) String() string { return hex.EncodeToString(h[:]) }

// Stats describe a snapshot's chunks as they are stored.
type Stats struct {
	Chunks   int
	Bytes    int64
	NewBytes int64 // of the chunks that the tenant did not have
}

// A Store keeps snapshots. It is safe for concurrent use.
//
// Each request is tried until its context ends, or for 25 seconds. Then it is
// [fault.Unavailable], and a write may or may not have taken effect.
type Store struct {
	stream stream
	width  int // how many chunks one operation moves at once
}

// Bind returns the store that [Open] has made, or will have by its first use.
func Bind(js jetstream.JetStream) *Store {
	return &Store{
		stream: stream{send: js.Conn().RequestMsgWithContext, timing: usualTiming, silence: new(atomic.Pointer[time.Time])},
		width:  8,
	}
}

// Open returns the store, and makes it if there is none. An existing one may
// gain replicas, and loses none.
func Open(ctx context.Context, js jetstream.JetStream, replicas int) (*Store, error) {
	_, err := retry(ctx, usualTiming, func(ctx context.Context) (jetstream.Stream, error) {
		found, err := js.Stream(ctx, streamName)
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			return js.CreateStream(ctx, streamConfig(max(replicas, 1)))
		} else if err != nil {
			return nil, err
		}
		config := found.CachedInfo().Config
		if config.Replicas >= replicas {
			return found, nil
		}
		config.Replicas = replicas
		return js.UpdateStream(ctx, config)
	})
	if err != nil {
		return nil, fmt.Errorf("open the store of snapshots: %w", err)
	}
	return Bind(js), nil
}
