package pack

import (
	"context"
	"crypto/sha256"
	"slices"

	"github.com/klauspost/compress/zstd"

	"github.com/berth/berth/internal/snapwire"
)

// A Sink takes a snapshot's chunks, in order.
type Sink interface {
	// Has reports whether a chunk may be given by its hash.
	Has(Hash) bool
	Reuse(Hash) error

	// Add must not keep the chunk.
	Add(chunk []byte) error
}

// A packer collects the items of one index, and then reads their files.
type packer struct {
	sink    Sink
	encoder *zstd.Encoder
	chunk   []byte

	known, learnt cache
	quiet         quiet

	scale scale
	index []byte
	items []item

	at      cursor // follows the walk, an index behind it
	window  []byte // on the file that is being read
	content []byte // of the next chunk
	group   []Hash // the chunks of the group so far
}

// Pack gives sink the chunks of the tree. A file that changes meanwhile is
// there as it was read. Sockets and FIFOs are left out.
func (t Tree) Pack(ctx context.Context, sink Sink) error {
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(snapwire.MaxChunk),
		zstd.WithEncoderCRC(false), zstd.WithLowerEncoderMem(true))
	if err != nil {
		return err
	}
	p := &packer{sink: sink, encoder: encoder, known: loadCache(t.Cache), learnt: cache{}, quiet: newQuiet()}
	for _, root := range t.Roots {
		err := walk(ctx, root, func(folder string, it item) error { return p.visit(ctx, folder, it) })
		if err != nil {
			return err
		}
	}
	p.list(item{entry: entry{kind: entryCut}})
	p.list(item{entry: entry{kind: entryEnd}})
	if err := p.flush(ctx); err != nil {
		return err
	}
	if !p.learnt.equal(p.known) {
		p.learnt.save(t.Cache)
	}
	return nil
}

func (p *packer) visit(ctx context.Context, folder string, it item) error {
	if (it.kind == entryRoot || it.stamp.size >= largeFile) && p.scale.weight > 0 {
		p.scale = scale{}
		p.list(item{entry: entry{kind: entryCut}})
	}
	p.list(it)
	if it.kind == entryRoot {
		return nil
	}
	group, index := p.scale.add(folder, it.entry, it.stamp.size)
	if !group {
		return nil
	}
	p.list(item{entry: entry{kind: entryCut}})
	if index || len(p.index) >= fullIndex {
		return p.flush(ctx)
	}
	return nil
}

func (p *packer) list(it item) {
	p.index, p.items = it.appendTo(p.index), append(p.items, it)
}

// flush sends the index, and the content of each of its groups.
func (p *packer) flush(ctx context.Context) error {
	defer p.at.release() // or the walk could put back a mode that it counts on
	if _, err := p.send(indexChunk, p.index); err != nil {
		return err
	}
	first := 0
	for i, it := range p.items {
		if it.kind == entryCut {
			if err := p.sendGroup(ctx, p.items[first:i]); err != nil {
				return err
			}
			first = i + 1
		}
	}
	p.index, p.items = p.index[:0], p.items[:0]
	return nil
}

// sendGroup sends the content of a group's files, and reads them only if it must.
func (p *packer) sendGroup(ctx context.Context, items []item) (err error) {
	var stamps stamps
	settled := true
	for _, it := range items {
		if it.kind == entryFile {
			stamps.add(it.stamp)
			settled = settled && p.quiet.covers(it.stamp)
		}
	}
	key := stamps.key()
	chunks, cached := p.known[key]
	cached = cached && !slices.ContainsFunc(chunks, func(h Hash) bool { return !p.sink.Has(h) })

	p.group = nil
	for _, it := range items {
		switch {
		case it.kind == entryRoot, it.kind == entryFolder:
			p.at.enter(it.name)
		case it.kind == entryLeave:
			p.at.leave()
		case it.kind == entryFile && !cached:
			same, err := p.read(ctx, it)
			if err != nil {
				return p.at.explain(it.name, err)
			}
			settled = settled && same
		}
	}
	if !cached {
		if err = p.sendContent(); settled && len(p.group) > 0 {
			p.learnt[key] = p.group
		}
		return err
	}
	p.learnt[key] = chunks
	for _, hash := range chunks {
		if err := p.sink.Reuse(hash); err != nil {
			return err
		}
	}
	return nil
}

func (p *packer) sendContent() error {
	if len(p.content) == 0 {
		return nil
	}
	hash, err := p.send(contentChunk, p.content)
	p.content, p.group = p.content[:0], append(p.group, hash)
	return err
}

func (p *packer) send(kind byte, payload []byte) (Hash, error) {
	p.chunk = p.encoder.EncodeAll(payload, append(p.chunk[:0], format, kind))
	hash := sha256.Sum256(p.chunk)
	if p.sink.Has(hash) {
		return hash, p.sink.Reuse(hash)
	}
	return hash, p.sink.Add(p.chunk)
}
