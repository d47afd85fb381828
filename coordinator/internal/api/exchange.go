package api

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/berth/berth/coordinator/internal/session"
	"github.com/berth/berth/coordinator/internal/tenancy"
	"github.com/berth/berth/internal/size"
)

const (
	// stride is how much a client must take within the patience.
	stride = 32 * size.KiB

	// lingerTime is how long the rest of a refused body is thrown away for.
	lingerTime = 2 * time.Second
)

// An exchange is one request, what is known of it so far, and the
// [http.ResponseWriter] of its answer.
//
// A 200 that is not JSON is a stream: it goes out as it is written, under
// deadlines that move with progress. Any other answer is held until finish, so
// that it can be stored or replaced first.
type exchange struct {
	request *http.Request
	body    *body

	route   string // the pattern, for logs and metrics
	key     string // the bearer key
	caller  tenancy.Principal
	tenant  tenancy.Tenant // the one that the request is about
	subject session.Ref    // what its idempotency record is purged with
	id      string         // the same over retries, or ""
	failure error          // for the log alone

	w         http.ResponseWriter
	conn      *http.ResponseController
	patience  time.Duration
	status    int
	streaming bool
	held      bytes.Buffer
}

type exchangeKey struct{}

func newExchange(w http.ResponseWriter, r *http.Request, patience time.Duration) *exchange {
	x := &exchange{route: "unknown", w: w, conn: http.NewResponseController(w), patience: patience}
	x.body = newBody(r, x.conn, patience)
	x.request = r.WithContext(context.WithValue(r.Context(), exchangeKey{}, x))
	x.request.Body = x.body
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	return x
}

// exchangeOf takes a request's context, or one made from it.
func exchangeOf(ctx context.Context) *exchange { return ctx.Value(exchangeKey{}).(*exchange) }

func (x *exchange) Header() http.Header { return x.w.Header() }

func (x *exchange) WriteHeader(status int) {
	if x.status != 0 {
		return
	}
	x.status = status
	if x.streaming = status == http.StatusOK && x.Header().Get("Content-Type") != jsonType; x.streaming {
		x.sendHeader()
	}
}

func (x *exchange) Write(p []byte) (int, error) {
	x.WriteHeader(http.StatusOK)
	if !x.streaming {
		return x.held.Write(p)
	}
	return x.send(p)
}

// Flush implements [http.Flusher].
func (x *exchange) Flush() { _ = x.FlushError() } // the next write fails too

// FlushError is what [http.ResponseController] calls.
func (x *exchange) FlushError() error {
	x.WriteHeader(http.StatusOK)
	if !x.streaming {
		return nil
	}
	return x.promptly(x.conn.Flush)
}

func (x *exchange) sendHeader() {
	if x.body.unread() && x.request.ProtoMajor == 1 {
		// Or else the server would wait for the body before it answered.
		x.Header().Set("Connection", "close")
	}
	x.w.WriteHeader(x.status)
}

func (x *exchange) send(p []byte) (sent int, err error) {
	for chunk := range slices.Chunk(p, stride) {
		err := x.promptly(func() error {
			n, err := x.w.Write(chunk)
			sent += n
			return err
		})
		if err != nil {
			return sent, err
		}
	}
	return sent, nil
}

// promptly gives write a deadline. It lifts it again, because in HTTP/2 one
// also ends a stream that is only quiet.
func (x *exchange) promptly(write func() error) error {
	_ = x.conn.SetWriteDeadline(time.Now().Add(x.patience)) // fails only on a closed connection
	if err := write(); err != nil {
		return err
	}
	_ = x.conn.SetWriteDeadline(time.Time{})
	return nil
}

// refuse replaces the answer, which must not be a stream, with a problem.
func (x *exchange) refuse(err error) {
	p := x.explain(err)
	x.status = 0
	x.held.Reset()
	p.write(x)
}

// finish sends a held answer. panicked is what the handler panicked with, if it did.
func (x *exchange) finish(panicked any) {
	if panicked != nil {
		if panicked != http.ErrAbortHandler { //nolint:errorlint // net/http compares it so too
			x.failure = fmt.Errorf("panic: %v\n%s", panicked, debug.Stack())
		}
		if x.streaming || x.failure == nil {
			panic(http.ErrAbortHandler)
		}
		x.refuse(x.failure)
	}
	x.WriteHeader(http.StatusOK)
	if !x.streaming {
		// The handlers that the API only mounts refuse in plain text.
		if x.status >= http.StatusBadRequest && strings.HasPrefix(x.Header().Get("Content-Type"), "text/plain") {
			x.refuse(newProblem(x.status, strings.TrimSpace(x.held.String())))
		}
		if x.status != http.StatusNoContent && x.status != http.StatusNotModified {
			x.Header().Set("Content-Length", strconv.Itoa(x.held.Len()))
		}
		x.sendHeader()
		if _, err := x.send(x.held.Bytes()); err != nil {
			return
		}
	}
	// This deadline stays, for what the server writes last.
	_ = x.conn.SetWriteDeadline(time.Now().Add(x.patience))
	_ = x.conn.Flush() // there is nobody left to tell
}

// linger lets a client finish sending a body that was refused. Many read no
// answer until they have, and would see only a broken connection.
func (x *exchange) linger() {
	if x.body.unread() && x.request.ProtoMajor == 1 {
		_ = x.conn.SetReadDeadline(time.Now().Add(lingerTime))
		_, _ = io.Copy(io.Discard, x.body.source)
	}
}
