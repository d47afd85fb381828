package rpc

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/fault"
)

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
	sendSignal(conn, address, inbox.Subject, signalCancel) // in case it wakes
	return nil, unavailable("it is silent")
}
