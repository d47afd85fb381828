package rpc

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/fault"
)

// partsTimeout is how long the parts of a request may take to arrive.
const partsTimeout = 30 * time.Second

// A Handler is a method with its implementation.
type Handler struct {
	method string
	run    func(context.Context, []byte) (json.RawMessage, error)
}

// Handle implements the method with f, which runs on a goroutine for each call.
func (m Method[Req, Resp]) Handle(f func(context.Context, Req) (Resp, error)) Handler {
	return Handler{string(m), func(ctx context.Context, data []byte) (json.RawMessage, error) {
		var req Req
		if err := json.Unmarshal(data, &req); err != nil {
			return nil, fmt.Errorf("decode %s: %w", m, err)
		}
		resp, err := f(ctx, req)
		if err != nil {
			return nil, err
		}
		return json.Marshal(resp)
	}}
}

// A Server answers the calls to one address.
type Server struct {
	conn     *nats.Conn
	sub      *nats.Subscription
	handlers map[string]Handler
	running  sync.WaitGroup

	mu    sync.Mutex
	calls map[string]*call // by reply subject; nil once closed
}

type call struct {
	request body
	began   time.Time
	cancel  context.CancelFunc // nil until the request is whole
}

// Serve answers calls to address, which no other server may have. It can be
// reached from any connection once Serve returns.
func Serve(conn *nats.Conn, address string, handlers ...Handler) (*Server, error) {
	s := &Server{conn: conn, handlers: map[string]Handler{}, calls: map[string]*call{}}
	for _, h := range handlers {
		s.handlers[h.method] = h
	}
	var err error
	if s.sub, err = conn.Subscribe(address, s.receive); err != nil {
		return nil, fmt.Errorf("serve %s: %w", address, err)
	}
	if err := conn.Flush(); err != nil {
		s.Close()
		return nil, fmt.Errorf("serve %s: %w", address, err)
	}
	return s, nil
}

func (s *Server) receive(msg *nats.Msg) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.calls[msg.Reply]
	switch signal := msg.Header.Get(signalHeader); {
	case s.calls == nil:
	case signal == "":
		s.collect(c, msg)
	case c == nil || c.cancel == nil: // A signal comes only after the last part, so a part was lost.
		delete(s.calls, msg.Reply)
		sendSignal(s.conn, msg.Reply, "", signalUnknown)
	case signal == signalCancel:
		c.cancel()
	default:
		sendSignal(s.conn, msg.Reply, "", signalWorking)
	}
}

// collect adds a part to its request, and starts the call with the last.
func (s *Server) collect(c *call, part *nats.Msg) {
	if c == nil {
		c = &call{began: time.Now()}
		s.calls[part.Reply] = c
	}
	switch whole, err := c.request.add(part); {
	case c.cancel != nil:
	case err != nil:
		delete(s.calls, part.Reply)
	case !whole:
		s.forgetAbandoned()
	default:
		var ctx context.Context
		ctx, c.cancel = context.WithCancel(context.Background())
		request := c.request
		s.running.Go(func() {
			defer c.cancel()
			s.answer(ctx, part.Header.Get(methodHeader), part.Reply, request)
		})
	}
}

func (s *Server) forgetAbandoned() {
	for reply, c := range s.calls {
		if c.cancel == nil && time.Since(c.began) > partsTimeout {
			delete(s.calls, reply)
		}
	}
}

func (s *Server) answer(ctx context.Context, method, reply string, request []byte) {
	var a answer
	if h, ok := s.handlers[method]; ok {
		value, err := h.run(ctx, request)
		a = (answer{value, fault.From(err)})
		if err != nil && ctx.Err() != nil && a.Error.Kind == fault.Internal {
			// If the caller is still listening, it didn't cancel, so this was Close.
			a.Error = fault.Unavailable.Errorf("%s stopped during %s: %v", s.sub.Subject, method, err)
		}
	} else {
		a.Error = fault.Internal.Errorf("%s has no method %q: run the same version of Berth everywhere", s.sub.Subject, method)
	}
	s.reply(reply, method, a)
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.calls, reply)
}

// reply sends the answer, which may be lost. The caller's next ping then learns that
// the call is unknown.
func (s *Server) reply(subject, method string, a answer) {
	if len(a.Value) > maxBody-len(`{"value":}`) {
		a = answer{Error: tooLarge(method)}
	}
	if data, err := json.Marshal(a); err == nil {
		_ = sendBody(s.conn, subject, "", method, data)
	}
}

// Close cancels the open calls, and waits for them. It may be called twice.
func (s *Server) Close() {
	_ = s.sub.Unsubscribe() // fails only if it is already done
	s.mu.Lock()
	for _, c := range s.calls {
		if c.cancel != nil {
			c.cancel()
		}
	}
	s.calls = nil
	s.mu.Unlock()
	s.running.Wait()
}
