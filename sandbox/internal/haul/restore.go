package haul

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"

	"github.com/berth/berth/internal/snapshot"
	"github.com/berth/berth/internal/snapwire"
)

// A Load is a stored snapshot on its way to a sandbox.
type Load struct {
	hauler Hauler
	label  label
	next   func() ([]byte, error, bool)
	stop   func()
}

// Fetch finds a snapshot, and reads ahead until ctx ends or the load is closed.
func (h Hauler) Fetch(ctx context.Context, id snapshot.ID) (*Load, error) {
	load := &Load{hauler: h}
	load.next, load.stop = iter.Pull2(h.Store.Chunks(ctx, id))
	first, err, _ := load.next()
	if err == nil && (json.Unmarshal(first, &load.label) != nil || load.label.Format != format) {
		err = fmt.Errorf("snapshot %s is not in format %d, which this version of Berth reads: run the version that wrote it", id, format)
	}
	if err != nil {
		load.Close()
		return nil, err
	}
	return load, nil
}

// Disk returns the most bytes that the files may take, whatever their limit is
// now. Only a snapshot that a sandbox has forged needs more.
func (load *Load) Disk() int64 { return roomFor(load.label.Disk) }

// Unpack returns nil once the sandbox has all of the files. It may be called once.
func (load *Load) Unpack(ctx context.Context, sandbox Sandbox) error {
	l, err := load.hauler.connect(ctx, sandbox, snapwire.Unpack, load.label.Disk)
	if err != nil {
		return err
	}
	defer l.hangUp()
	for chunk, err, ok := load.next(); ok; chunk, err, ok = load.next() {
		if err == nil {
			err = l.send(snapwire.Chunk, chunk)
		}
		if err != nil {
			return err
		}
	}
	if err := l.send(snapwire.End, nil); err != nil {
		return err
	}
	kind, _, err := l.receive()
	if err == nil && kind != snapwire.End {
		return l.explain(snapwire.ErrMalformed)
	}
	return err
}

// Close stops reading. It may be called twice.
func (load *Load) Close() { load.stop() }
