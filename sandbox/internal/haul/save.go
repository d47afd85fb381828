package haul

import (
	"context"
	"crypto/sha256"
	"encoding/json"

	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/size"
	"github.com/berth/berth/internal/snapshot"
	"github.com/berth/berth/internal/snapwire"
)

const (
	// spareBytes covers what the format adds, and what a small limit lets slip.
	spareBytes = 16 * size.MiB

	// A snapshot may have a chunk for each bytesPerChunk, and spareChunks more.
	bytesPerChunk = 16 * size.KiB
	spareChunks   = 1 << 14
)

// roomFor returns what files that are within disk may take, stored or restored.
func roomFor(disk int64) int64 { return disk + spareBytes }

// Save has the sandbox pack its files, which are within disk bytes, and returns
// once the snapshot is durable. More than those could make is [fault.TooLarge].
func (h Hauler) Save(ctx context.Context, sandbox Sandbox, id snapshot.ID, parent string, disk int64) (snapshot.Stats, error) {
	disk = min(disk, 1<<60)
	w, err := h.Store.Begin(ctx, id, parent)
	if err != nil {
		return snapshot.Stats{}, err
	}
	defer w.Abort()
	if err := addLabel(ctx, w, disk); err != nil {
		return snapshot.Stats{}, err
	}
	l, err := h.connect(ctx, sandbox, snapwire.Pack, disk)
	if err != nil {
		return snapshot.Stats{}, err
	}
	err = l.collect(w, disk)
	l.hangUp()
	if err != nil {
		return snapshot.Stats{}, err
	}
	stats, err := w.Commit(ctx)
	if err == nil && stats.Bytes > roomFor(disk) { // only now are the reused chunks counted
		err = tooLarge(disk)
	}
	return stats, err
}

func addLabel(ctx context.Context, w *snapshot.Writer, disk int64) error {
	chunk, err := json.Marshal(label{Format: format, Disk: disk})
	if err == nil && !w.Reuse(sha256.Sum256(chunk)) {
		_, err = w.Add(ctx, chunk)
	}
	return err
}

// collect tells the sandbox what w's parent has, and gives w what it sends.
func (l *line) collect(w *snapshot.Writer, disk int64) error {
	for _, hash := range w.Parent() {
		if err := l.send(snapwire.Known, hash[:]); err != nil {
			return err
		}
	}
	if err := l.send(snapwire.End, nil); err != nil {
		return err
	}
	room := roomFor(disk)
	for range min(disk/bytesPerChunk+spareChunks, snapshot.MaxChunks-1) {
		switch kind, data, err := l.receive(); {
		case err != nil || kind == snapwire.End:
			return err
		case kind == snapwire.Known:
			if !w.Reuse(snapshot.Hash(data)) {
				return fault.Internal.Errorf("the sandbox named a chunk that the snapshot before does not have")
			}
		case int64(len(data)) > room:
			return tooLarge(disk)
		default:
			room -= int64(len(data))
			if _, err := w.Add(l.ctx, data); err != nil {
				return err
			}
		}
	}
	return tooLarge(disk)
}

func tooLarge(disk int64) error {
	return fault.TooLarge.Errorf("the snapshot is over %s, or has too many chunks, for its session's limit (--disk)", size.Format(roomFor(disk)))
}
