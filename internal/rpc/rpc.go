// Package rpc owns typed calls between Berth's processes, over core NATS.
//
// A call runs at most once, may take any time, and may be larger than a NATS
// message. While it is open the caller pings the server, so a lost message or a dead
// peer becomes [fault.Unavailable] within seconds.
package rpc

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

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

// sendSignal sends a signal, which may be lost. The caller's next ping makes up for
// that.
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

const (
	askInterval = time.Second

	// maxUnanswered is long enough for either side to find another NATS server.
	maxUnanswered = 6
)

// Call calls the method on the server at address. Cancelling ctx cancels the
// handler's context. An error from the handler keeps its [fault.Kind].
func (m Method[Req, Resp]) Call(ctx context.Context, conn *nats.Conn, address string, req Req) (resp Resp, err error) {
	request, err := json.Marshal(req)
	if err != nil {
		return resp, fmt.Errorf("encode %s: %w", m, err)
	}
	reply, err := exchange(ctx, conn, address, string(m), request)
	if err != nil {
		return resp, err
	}
	var a answer
	if err = json.Unmarshal(reply, &a); err == nil && a.Error != nil {
		return resp, a.Error
	} else if err == nil {
		err = json.Unmarshal(a.Value, &resp)
	}
	if err != nil {
		return resp, fmt.Errorf("decode the answer to %s: %w", m, err)
	}
	return resp, nil
}

func exchange(ctx context.Context, conn *nats.Conn, address, method string, request []byte) ([]byte, error) {
	unavailable := func(why string) error {
		return fault.Unavailable.Errorf("%s got no answer from %s: %s", method, address, why)
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	inbox, err := conn.SubscribeSync(conn.NewInbox())
	if err != nil {
		return nil, unavailable(err.Error())
	}
	defer func() { _ = inbox.Unsubscribe() }() // fails only if the connection has closed
	if err := sendBody(conn, address, inbox.Subject, method, request); err != nil {
		return nil, err
	}

	var reply body
	for unanswered := 0; unanswered <= maxUnanswered; {
		wait, cancel := context.WithTimeout(ctx, askInterval)
		msg, err := inbox.NextMsgWithContext(wait)
		cancel()
		switch {
		case ctx.Err() != nil:
			sendSignal(conn, address, inbox.Subject, signalCancel)
			return nil, context.Cause(ctx)
		case errors.Is(err, context.DeadlineExceeded):
			unanswered++
			sendSignal(conn, address, inbox.Subject, signalAsk)
		case errors.Is(err, nats.ErrNoResponders):
			return nil, unavailable("it is not connected")
		case err != nil:
			return nil, unavailable(err.Error())
		case msg.Header.Get(signalHeader) == signalUnknown:
			return nil, unavailable("a message was lost")
		case msg.Header.Get(signalHeader) == signalWorking:
			unanswered = 0
		default:
			unanswered = 0
			if whole, err := reply.add(msg); err != nil {
				return nil, unavailable(err.Error())
			} else if whole {
				return reply, nil
			}
		}
	}
	sendSignal(conn, address, inbox.Subject, signalCancel) // The server may only be stalled.
	return nil, unavailable("it is silent")
}
