// Package snapwire owns how a snapshot crosses between a node and a runner.
//
// The node sends an [Order] through its gate. The runner then connects to
// [SocketPath], and gives the order's token, which no command has seen. The rest
// is frames:
//
//	Pack    the node sends Known for each chunk of the snapshot before, and End;
//	        the runner sends Chunk or Known for each of the new one's, and End
//	Unpack  the node sends each Chunk, and End; the runner sends End
//
// The runner may send Failed at any point. Either side gives up by hanging up.
package snapwire

import (
	"bufio"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/berth/berth/internal/size"
)

const (
	// SocketPath is where a node listens, while it waits for an order to be taken.
	SocketPath = "/berth/run/snapshot.sock"

	// MaxChunk bounds the bytes of a chunk.
	MaxChunk = size.MiB

	maxFailure = 2 * size.KiB
	headerSize = 5
)

// Subject is where, on the gate, a sandbox gets its orders as JSON.
func Subject(sandbox string) string { return "berth.sandbox." + sandbox + ".orders" }

// An Order may be repeated. One with another token ends the work on the last.
type Order struct {
	Token string `json:"token,omitempty"`
	Op    Op     `json:"op,omitempty"`
}

// An Op is what an [Order] asks for. The zero value asks for nothing.
type Op string

// The operations.
const (
	Pack   Op = "pack"
	Unpack Op = "unpack"
)

// A Kind says what a frame holds.
type Kind byte

// The kinds of frame.
const (
	Chunk  Kind = 'c' // a chunk's bytes
	Known  Kind = 'k' // a chunk's SHA-256
	End    Kind = 'e' // nothing
	Failed Kind = 'f' // why, as text
)

// ErrMalformed reports a frame that the other side must not send.
var ErrMalformed = errors.New("a frame is malformed")

func (k Kind) allows(length uint32) bool {
	switch k {
	case Chunk:
		return length > 0 && length <= MaxChunk
	case Known:
		return length == sha256.Size
	case End:
		return length == 0
	case Failed:
		return length <= maxFailure
	}
	return false
}

// A Conn is one end. One goroutine may send while another receives.
type Conn struct {
	r    *bufio.Reader
	w    *bufio.Writer
	data []byte
}

// New returns the end that speaks over rw.
func New(rw io.ReadWriter) *Conn { return &Conn{r: bufio.NewReader(rw), w: bufio.NewWriter(rw)} }

// Send writes a frame. A Known one may wait for those that follow it.
func (c *Conn) Send(kind Kind, data []byte) error {
	_, _ = c.w.Write(binary.BigEndian.AppendUint32([]byte{byte(kind)}, uint32(len(data)))) // the next write repeats an error
	if _, err := c.w.Write(data); err != nil || kind == Known {
		return err
	}
	return c.w.Flush()
}

// Finish sends End, or Failed unless failure is nil.
func (c *Conn) Finish(failure error) error {
	if failure == nil {
		return c.Send(End, nil)
	}
	text := []byte(failure.Error())
	return c.Send(Failed, text[:min(len(text), maxFailure)])
}

// Receive returns the next frame, whose data is valid until the next call.
func (c *Conn) Receive() (Kind, []byte, error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(c.r, header[:]); err != nil {
		return 0, nil, err
	}
	kind, length := Kind(header[0]), binary.BigEndian.Uint32(header[1:])
	if !kind.allows(length) {
		return 0, nil, fmt.Errorf("%w: it has the kind %q and %d bytes", ErrMalformed, kind, length)
	}
	c.data = slices.Grow(c.data[:0], int(length))[:length]
	_, err := io.ReadFull(c.r, c.data)
	return kind, c.data, err
}
