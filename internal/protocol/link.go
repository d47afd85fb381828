package protocol

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"slices"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/size"
)

// A message travels as chunks of JSON, each behind two bytes: its index, and
// the number of chunks. A message of several ends with its checksum, since what
// is left of two that each lost a chunk can look like a whole one.
const (
	chunkHeader = 2
	chunkSize   = 512 * size.KiB
	maxChunks   = 64
)

// ErrTooLarge is returned for a message that a [Link] can't carry.
var ErrTooLarge = fmt.Errorf("the message is over %s as JSON", size.Format(maxChunks*chunkSize))

// A Link is one end of the conversation between a coordinator and a runner.
// Messages arrive whole, in order and at most once. Anything malformed is dropped.
type Link[Out Up | Down] struct {
	conn    *nats.Conn
	sub     *nats.Subscription
	subject string

	mu sync.Mutex // keeps one message's chunks together
}

// LinkToRunner opens the coordinator's end. It calls receive on one goroutine.
func LinkToRunner(conn *nats.Conn, id SandboxID, receive func(Up)) (*Link[Down], error) {
	return open[Down](conn, id.Down(), id.Up(), func(msg Up, header nats.Header) {
		msg.Egress = header.Get(EgressHeader) != ""
		receive(msg)
	})
}

// LinkToCoordinator opens the runner's end. It calls receive on one goroutine.
func LinkToCoordinator(conn *nats.Conn, id SandboxID, receive func(Down)) (*Link[Up], error) {
	return open[Up](conn, id.Up(), id.Down(), func(msg Down, _ nats.Header) { receive(msg) })
}

func open[Out, In Up | Down](conn *nats.Conn, out, in string, receive func(In, nats.Header)) (*Link[Out], error) {
	var parts assembler
	sub, err := conn.Subscribe(in, func(chunk *nats.Msg) {
		var msg In
		if data := parts.add(chunk.Data); data != nil && json.Unmarshal(data, &msg) == nil {
			receive(msg, chunk.Header)
		}
	})
	if err != nil {
		return nil, fmt.Errorf("subscribe to %s: %w", in, err)
	}
	return &Link[Out]{conn: conn, sub: sub, subject: out}, nil
}

// Send publishes msg. It is safe for concurrent use.
func (l *Link[Out]) Send(msg Out) error { return l.SendOrBounce(msg, "") }

// SendOrBounce is [Link.Send], but if nothing listens at the other end, NATS
// says so on the subject bounce. That proves that msg will never arrive.
func (l *Link[Out]) SendOrBounce(msg Out, bounce string) error {
	var data bytes.Buffer
	enc := json.NewEncoder(&data)
	enc.SetEscapeHTML(false)
	if err := enc.Encode(msg); err != nil {
		return fmt.Errorf("encode message: %w", err)
	}
	if data.Len() > chunkSize {
		data.Write(checksum(data.Bytes()))
	}
	count := (data.Len() + chunkSize - 1) / chunkSize
	if count > maxChunks {
		return ErrTooLarge
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	for i := range count {
		chunk := slices.Concat([]byte{byte(i), byte(count)}, data.Next(chunkSize))
		if err := l.conn.PublishMsg(&nats.Msg{Subject: l.subject, Reply: bounce, Data: chunk}); err != nil {
			return fault.Unavailable.Errorf("publish to %s: %v", l.subject, err)
		}
	}
	return nil
}

// Close stops receiving. The connection stays open.
func (l *Link[Out]) Close() error {
	if !l.sub.IsValid() {
		return nil
	}
	return l.sub.Unsubscribe()
}

// An assembler joins chunks, and forgets a message that misses one.
type assembler struct {
	data []byte
	next int
}

// add returns the message that chunk completes, or nil.
func (a *assembler) add(chunk []byte) []byte {
	if len(chunk) < chunkHeader || len(chunk) > chunkHeader+chunkSize {
		return nil
	}
	index, count := int(chunk[0]), int(chunk[1])
	if index != a.next {
		*a = assembler{}
	}
	if index != a.next || index >= count || count > maxChunks {
		return nil
	}
	a.data = append(a.data, chunk[chunkHeader:]...)
	a.next++
	if a.next < count {
		return nil
	}
	data := a.data
	*a = assembler{}
	if count == 1 {
		return data
	}
	end := max(0, len(data)-crc32.Size)
	if !bytes.Equal(checksum(data[:end]), data[end:]) {
		return nil
	}
	return data[:end]
}

func checksum(data []byte) []byte {
	return binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE(data))
}
