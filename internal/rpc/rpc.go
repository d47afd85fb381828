// Package rpc owns typed calls between Berth's processes, over core NATS.
//
// A call runs at most once, may take any time, and may be larger than a NATS
// message. While it is open the caller asks after it, so a lost message or a
// dead peer becomes [fault.Unavailable] within seconds.
package rpc

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/size"
)

// A message's reply subject names its call. A body is JSON, in parts.
const (
	methodHeader = "Berth-Method"
	signalHeader = "Berth-Signal"
	offsetHeader = "Berth-Offset"
	lengthHeader = "Berth-Length"

	partSize = 768 * size.KiB
	maxBody  = 64 * size.MiB
)

// Signals, which have no body.
const (
	signalAsk     = "ask"     // to the server
	signalCancel  = "cancel"  // to the server
	signalWorking = "working" // to the caller
	signalUnknown = "unknown" // to the caller
)

// A Method is the name of a call, with the types of its request and its answer.
type Method[Req, Resp any] string

// None is an empty request or answer.
type None struct{}

// answer is the body of a reply.
type answer struct {
	Value json.RawMessage `json:"value,omitempty"`
	Error *fault.Error    `json:"error,omitempty"`
}

func sendBody(conn *nats.Conn, subject, reply, method string, body []byte) error {
	if len(body) > maxBody {
		return tooLarge(method)
	}
	offset := 0
	for part := range slices.Chunk(body, partSize) {
		header := nats.Header{methodHeader: {method}, offsetHeader: {strconv.Itoa(offset)}, lengthHeader: {strconv.Itoa(len(body))}}
		if err := conn.PublishMsg(&nats.Msg{Subject: subject, Reply: reply, Header: header, Data: part}); err != nil {
			return fault.Unavailable.Errorf("publish to NATS: %v", err)
		}
		offset += len(part)
	}
	return nil
}

func tooLarge(method string) *fault.Error {
	return fault.TooLarge.Errorf("a message of %s is over %s as JSON", method, size.Format(maxBody))
}

// sendSignal may lose the signal, which the caller's next question makes up for.
func sendSignal(conn *nats.Conn, subject, reply, signal string) {
	_ = conn.PublishMsg(&nats.Msg{Subject: subject, Reply: reply, Header: nats.Header{signalHeader: {signal}}})
}

// A body collects the parts of one request or answer.
type body []byte

// add reports whether part completes the body, and fails if one went missing.
func (b *body) add(part *nats.Msg) (whole bool, err error) {
	length, _ := strconv.Atoi(part.Header.Get(lengthHeader))
	if part.Header.Get(offsetHeader) != strconv.Itoa(len(*b)) || length > maxBody {
		return false, fmt.Errorf("part of a message from %s was lost", part.Subject)
	}
	*b = append(*b, part.Data...)
	return len(*b) >= length, nil
}
